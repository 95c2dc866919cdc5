"""FSIM (Zhang et al. 2011), with the paper's constants. The libraries that have it need torchvision."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

Plane = NDArray[np.float64]

_SCALES = _ORIENTATIONS = 4
_SHORTEST_WAVELENGTH = 6
_BANDWIDTH = 0.55
_ANGULAR_SIGMA = np.pi / _ORIENTATIONS / 1.2
_NOISE_SIGMAS = 2
_NOISE_DISCOUNT = 1.7
_PHASE_CONSTANT, _GRADIENT_CONSTANT = 0.85, 160
_SCHARR = np.outer([3, 10, 3], [1, 0, -1]) / 16
_TINY = 1e-9


def fsim(image: Plane, reference: Plane) -> float:
    """Of two grey images from 0 to 255."""
    pair = [_at_viewing_scale(plane) for plane in (image, reference)]
    phases, gradients = list(map(_phase_congruency, pair)), list(map(_gradient, pair))
    likeness = _likeness(*phases, constant=_PHASE_CONSTANT) * _likeness(
        *gradients, constant=_GRADIENT_CONSTANT
    )
    return float(np.average(likeness, weights=np.maximum(phases[0], phases[1]) + _TINY))


def _at_viewing_scale(plane: Plane) -> Plane:
    side = max(1, round(min(plane.shape) / 256))
    rows, columns = (size // side for size in plane.shape)
    return np.asarray(plane[: rows * side, : columns * side].reshape(rows, side, columns, side).mean((1, 3)))


def _likeness(first: Plane, second: Plane, *, constant: float) -> Plane:
    return (2 * first * second + constant) / (first**2 + second**2 + constant)


def _gradient(plane: Plane) -> Plane:
    across, down = (ndimage.correlate(plane, kernel, mode="constant") for kernel in (_SCHARR, _SCHARR.T))
    return np.asarray(np.hypot(across, down))


def _phase_congruency(plane: Plane) -> Plane:
    """Kovesi's measure: how far the scales agree in phase, beyond what noise would give."""
    filters, noise_gains = _log_gabor(plane.shape)
    responses = fft.ifft2(fft.fft2(plane) * filters)
    total = responses.sum(1, keepdims=True)
    aligned = responses * np.conj(total) / (np.abs(total) + _TINY)
    energy = (aligned.real - np.abs(aligned.imag)).sum(1)
    # The finest scale is mostly noise, whose energy has a Rayleigh distribution.
    finest = np.median(np.abs(responses[:, 0]) ** 2, axis=(1, 2)) / np.log(2)
    rayleigh = np.sqrt(finest * noise_gains)
    floor = rayleigh * (np.sqrt(np.pi / 2) + _NOISE_SIGMAS * np.sqrt(2 - np.pi / 2)) / _NOISE_DISCOUNT
    return np.asarray(
        (energy - floor[:, None, None]).clip(0).sum(0) / (np.abs(responses).sum((0, 1)) + _TINY)
    )


@lru_cache(2)
def _log_gabor(shape: tuple[int, int]) -> tuple[Plane, Plane]:
    """(orientations, scales, rows, columns), and each orientation's noise power relative to its finest scale's."""
    down, across = np.meshgrid(
        *(fft.fftfreq(size) * size / (size - size % 2) for size in shape), indexing="ij"
    )
    radius, angle = np.hypot(down, across), np.arctan2(-across, down)
    radius[0, 0] = 1
    wavelengths = _SHORTEST_WAVELENGTH * 2.0 ** np.arange(_SCALES)[:, None, None]
    radial = np.exp(-(np.log(radius * wavelengths) ** 2) / (2 * np.log(_BANDWIDTH) ** 2)) / (
        1 + (radius / 0.45) ** 30
    )
    radial[:, 0, 0] = 0
    turns = np.angle(np.exp(1j * (angle - np.pi * np.arange(_ORIENTATIONS)[:, None, None] / _ORIENTATIONS)))
    filters = np.exp(-(turns**2) / (2 * _ANGULAR_SIGMA**2))[:, None] * radial
    summed = fft.ifft2(filters.sum(1), norm="ortho").real
    return filters, np.square(summed).sum((1, 2)) / np.square(filters[:, 0]).sum((1, 2))
