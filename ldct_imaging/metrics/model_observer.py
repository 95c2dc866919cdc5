"""A channelised Hotelling observer, for a round signal in a known place."""

import numpy as np
from scipy.special import eval_laguerre

from ldct_imaging.image import Pixels
from ldct_imaging.metrics.noise_power_spectrum import Floats

_CHANNELS = 10
_WIDTH = 0.85
"""Of the channels, in the signal's diameters."""
_RESAMPLES = 500
_ROUNDING = 1e-6


def detectability(absent: Pixels, present: Pixels, diameter: float) -> Floats:
    """d' of the whole sample, and then of each resample of it.

    Each side is (regions, side, side), with the same noise in both. Equally many regions are always resampled
    alike, so the ratio of two results is a paired one.
    """
    channels = _laguerre_gauss(absent.shape[-1], _WIDTH * diameter)
    without, within = (one.reshape(len(one), -1) @ channels for one in (absent, present))
    count = len(without)
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    weights = np.vstack([np.ones(count), draws]) / count
    scatter = np.zeros((len(weights), _CHANNELS, _CHANNELS)) + _ROUNDING * np.eye(_CHANNELS)
    for outputs in (without - without.mean(0), within - within.mean(0)):
        means, squares = (
            weights @ outputs,
            weights @ (outputs[:, :, None] * outputs[:, None]).reshape(count, -1),
        )
        scatter += (squares.reshape(scatter.shape) - means[:, :, None] * means[:, None]) / 2
    signal = weights @ (within - without)
    squared = (signal * np.linalg.solve(scatter, signal[..., None])[..., 0]).sum(1)
    # An inverse covariance from a finite sample is too large by this factor.
    return np.asarray(np.sqrt(squared.clip(0) * (count - _CHANNELS - 2) / count))


def _laguerre_gauss(side: int, width: float) -> Floats:
    along = np.arange(side) - (side - 1) / 2
    squared = 2 * np.pi * (along[:, None] ** 2 + along**2).reshape(-1, 1) / width**2
    return np.asarray(np.exp(-squared / 2) * eval_laguerre(np.arange(_CHANNELS), squared))
