"""The task transfer function, from the edge of a round insert (Richard et al. 2012)."""

from typing import NamedTuple

import numpy as np

from ldct_imaging.image import Pixels
from ldct_imaging.metrics.noise_power_spectrum import Floats

_BINS_A_PIXEL = 5
_FREQUENCIES = 33
_FLAT_SHARE = 0.6


class Transfer(NamedTuple):
    per_mm: Floats
    """From zero to the Nyquist frequency."""
    values: Floats

    @property
    def half_frequency(self) -> float:
        """Where it first falls to a half; the Nyquist frequency if it never does."""
        if not len(below := np.flatnonzero(self.values < 0.5)):
            return float(self.per_mm[-1])
        around = [first := int(below[0]), max(first - 1, 0)]
        return float(np.interp(0.5, self.values[around], self.per_mm[around]))


def edge_transfer(image: Pixels, centre: tuple[float, float], radius: float, pixel_mm: float) -> Transfer:
    """`centre` and `radius` are in pixels. It reads as far outside the edge as inside."""
    rows, columns = np.mgrid[: image.shape[0], : image.shape[1]]
    beyond = np.hypot(rows - centre[0], columns - centre[1]) - radius
    reach = 0.8 * radius
    near = np.abs(beyond) < reach
    bins = ((beyond[near] + reach) * _BINS_A_PIXEL).astype(int)
    filled = (counts := np.bincount(bins)) > 0
    places, levels = (np.bincount(bins, one)[filled] / counts[filled] for one in (beyond[near], image[near]))
    middles = (places[1:] + places[:-1]) / 2
    # The tails of the line spread hold mostly noise.
    taper = np.cos(np.pi / 2 * ((np.abs(middles) / reach - _FLAT_SHARE) / (1 - _FLAT_SHARE)).clip(0)) ** 2
    per_pixel = np.linspace(0, 0.5, _FREQUENCIES)
    spectrum = np.abs(np.exp(-2j * np.pi * np.outer(per_pixel, middles)) @ (np.diff(levels) * taper))
    values = spectrum / spectrum[0] / np.sinc(per_pixel / _BINS_A_PIXEL) ** 2 if spectrum[0] else 0 * spectrum
    return Transfer(per_pixel / pixel_mm, values)
