"""Projection and FBP of 64 slices, against ASTRA's CPU code. Needs the `bench` extra."""

import resource
import time
from statistics import median

import astra
import numpy as np
import torch

from ldct_imaging.image import Pixels
from ldct_imaging.physics.fbp import fbp
from ldct_imaging.physics.geometry import Geometry
from ldct_imaging.physics.projector import projector_for

_SLICES, _SIZE = 64, 512
_GEOMETRY = Geometry.covering(_SIZE, 1.0, 720)
_PEER_SLICES = 8
"""ASTRA takes one slice at a time, so its time for these is scaled up."""


def _ours(images: Pixels) -> tuple[list[float], Pixels]:
    projector = projector_for(_GEOMETRY, _SIZE, 1.0)
    began = time.perf_counter()
    sinograms = projector.project(torch.from_numpy(images))
    projected = time.perf_counter()
    result = fbp(sinograms, projector).numpy()
    return [projected - began, time.perf_counter() - projected], result[0]


def _astra(images: Pixels) -> tuple[list[float], Pixels]:
    volume = astra.create_vol_geom(_SIZE, _SIZE)
    rays = astra.create_proj_geom("parallel", 1.0, _GEOMETRY.detectors, _GEOMETRY.angles.numpy())
    projector = astra.create_projector("linear", rays, volume)
    began = time.perf_counter()
    sinograms = [astra.create_sino(image, projector)[0] for image in images[:_PEER_SLICES]]
    projected = time.perf_counter()
    results = []
    for sinogram in sinograms:
        image = astra.data2d.create("-vol", volume)
        algorithm = {"type": "FBP", "ProjectorId": projector, "ProjectionDataId": sinogram}
        astra.algorithm.run(astra.algorithm.create(algorithm | {"ReconstructionDataId": image}))
        results.append(astra.data2d.get(image))
    ended, scale = time.perf_counter(), _SLICES / _PEER_SLICES
    astra.algorithm.clear()
    astra.data2d.clear()
    return [(projected - began) * scale, (ended - projected) * scale], results[0]


def main() -> None:
    radius = np.hypot(*np.mgrid[:_SIZE, :_SIZE] - (_SIZE - 1) / 2)
    images = np.array([(200 - number - radius).clip(0, 1) for number in range(_SLICES)], np.float32)
    for threads in sorted({1, torch.get_num_threads()}):
        torch.set_num_threads(threads)
        repeats = [(_ours(images), _astra(images)) for _ in range(3)]
        for name, stages in (("projection", slice(0, 1)), ("FBP", slice(1, 2)), ("both", slice(0, 2))):
            seconds = [(sum(ours[0][stages]), sum(peer[0][stages])) for ours, peer in repeats]
            ratios = [peer / ours for ours, peer in seconds]
            ours_s, peer_s = map(median, zip(*seconds, strict=True))
            print(
                f"{threads} threads, {name}: {ours_s:.1f} s against {peer_s:.1f} s, "
                f"{median(ratios):.1f}x ({min(ratios):.1f} to {max(ratios):.1f})"
            )
    errors = [float(np.abs(result[1] - images[0])[radius < 190].mean()) for result in repeats[0]]
    print(f"Mean error inside the disc: ours {errors[0]:.5f}, ASTRA's {errors[1]:.5f}")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB")


if __name__ == "__main__":
    main()
