"""Reconstruction from few views by constrained total variation (Sidky and Pan 2008)."""

import numpy as np

from ldct_imaging.errors import UnusableFileError
from ldct_imaging.image import Pixels
from ldct_imaging.physics.art import Rays
from ldct_imaging.physics.reconstruction import to_attenuation, to_hu
from ldct_models.inference.restorer import Scan

ITERATIONS = 500

_RELAXATION_DECAY = 0.995
_TV_STEPS = 20
_TV_SHARE = 0.2
_TV_DECAY = 0.95
_MOST_TV_RATIO = 0.95
_SMOOTHING = 1e-12


def asd_pocs(scan: Scan) -> Pixels:
    """A pass of ART, then steps down the total variation, which shrink whenever they undo more than that pass did."""
    if (sinogram := scan.sinogram) is None:
        raise UnusableFileError("an image, and ASD-POCS needs a sinogram")
    rays, image, step = Rays.of(sinogram), to_attenuation(sinogram, scan.planes)[0], None
    for iteration in range(ITERATIONS):
        fitted = rays.fit(image, sinogram.integrals[0], _RELAXATION_DECAY**iteration)
        moved = float(np.linalg.norm(fitted - image))
        step = _TV_SHARE * moved if step is None else step
        image = fitted.copy()
        for _ in range(_TV_STEPS):
            gradient = _tv_gradient(image)
            image -= gradient * np.float32(step / max(float(np.linalg.norm(gradient)), _SMOOTHING))
        if np.linalg.norm(image - fitted) > _MOST_TV_RATIO * moved:
            step *= _TV_DECAY
    return to_hu(sinogram, fitted[None])


def _tv_gradient(image: Pixels) -> Pixels:
    down, across = image[1:, :-1] - image[:-1, :-1], image[:-1, 1:] - image[:-1, :-1]
    length = np.sqrt(down * down + across * across + np.float32(_SMOOTHING))
    down /= length
    across /= length
    gradient = np.zeros_like(image)
    gradient[1:, :-1] = down
    gradient[:-1, 1:] += across
    gradient[:-1, :-1] -= down + across
    return gradient
