"""Between images in HU and `Sinogram`s."""

import numpy as np
import torch

from ldct_imaging.image import AIR_HU, Image, Pixels
from ldct_imaging.physics.fbp import fbp
from ldct_imaging.physics.geometry import Geometry
from ldct_imaging.physics.projector import Projector, projector_for
from ldct_imaging.sinogram import Sinogram, SinogramHeader

LOWEST_HU = -1024
"""Most scanners store nothing below this."""

_WATER_PER_MM = 0.02


def projector_of(sinogram: Sinogram) -> Projector:
    header, (_, views, detectors) = sinogram.header, sinogram.integrals.shape
    geometry = Geometry(views, detectors, header.detector_mm, header.source_mm)
    return projector_for(geometry, header.matrix, header.pixel_mm)


def reconstruct(sinogram: Sinogram, integrals: Pixels | None = None) -> Pixels:
    """(energies, matrix, matrix) in HU, by FBP with the plain ramp; of other `integrals`, if given."""
    rays = torch.from_numpy(sinogram.integrals if integrals is None else integrals)
    return to_hu(sinogram, fbp(rays, projector_of(sinogram)).numpy())


def to_hu(sinogram: Sinogram, per_mm: Pixels) -> Pixels:
    return np.asarray(1000 * per_mm * sinogram.in_view / _water(sinogram) + AIR_HU, np.float32)


def to_attenuation(sinogram: Sinogram, hu: Pixels) -> Pixels:
    return np.asarray((hu - AIR_HU).clip(0) / 1000 * _water(sinogram) * sinogram.in_view, np.float32)


def few_views(image: Image, views: int) -> tuple[Sinogram, Image, Image]:
    """Its parallel projections, with a detector for each column; their FBP; and what that should show.

    As in Mr-UNet's paper, the detectors span only the inscribed circle. An oblong image is first made square.
    """
    size = max(image.hu.shape)
    margins = [((size - side) // 2, (size - side + 1) // 2) for side in image.hu.shape]
    header = SinogramHeader(
        patient="-", z_mm=0, detector_mm=1, matrix=size, pixel_mm=1, water_per_mm=(_WATER_PER_MM,)
    )
    empty = Sinogram(header, np.empty((1, views, size), np.float32))
    hu = np.pad(image.hu, margins, constant_values=AIR_HU)
    rays = projector_of(empty).project(torch.from_numpy(to_attenuation(empty, hu)))
    sinogram, padding = (
        Sinogram(header, rays.numpy()),
        np.pad(image.padding, margins, constant_values=True) | ~empty.in_view,
    )
    streaked, whole = (
        Image(np.where(padding, np.float32(AIR_HU), one.clip(LOWEST_HU)), padding)
        for one in (reconstruct(sinogram)[0], hu)
    )
    return sinogram, streaked, whole


def _water(sinogram: Sinogram) -> Pixels:
    return np.array(sinogram.header.water_per_mm, np.float32).reshape(-1, 1, 1)
