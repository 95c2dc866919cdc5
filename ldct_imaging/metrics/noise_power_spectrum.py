"""The noise power spectrum."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from ldct_imaging.image import Pixels

Floats = NDArray[np.float64]


class NoiseSpectrum(NamedTuple):
    per_mm: Floats
    """From zero to the Nyquist frequency."""
    power: Floats
    """In HU^2 mm^2: the mean over each ring."""
    sigma_hu: float

    @property
    def mean_frequency(self) -> float:
        total = np.trapezoid(self.power)
        return float(np.trapezoid(self.per_mm * self.power) / total) if total else 0.0


def noise_spectrum(regions: Pixels, pixel_mm: float) -> NoiseSpectrum:
    """From (scans, places, side, side). What all scans of a place share is not noise, and is taken out."""
    scans, side = len(regions), regions.shape[-1]
    noise = (regions - regions.mean(0)) * np.float32((scans / (scans - 1)) ** 0.5)
    power = np.square(np.abs(fft.fft2(noise))).mean((0, 1)) * (pixel_mm / side) ** 2
    steps = fft.fftfreq(side, 1 / side)
    rings = np.rint(np.hypot(steps[:, None], steps)).astype(int).ravel()
    radial = (np.bincount(rings, power.ravel()) / np.bincount(rings))[: side // 2 + 1]
    return NoiseSpectrum(np.arange(len(radial)) / (side * pixel_mm), radial, float(noise.std()))
