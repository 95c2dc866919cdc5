"""A detector that counts photons."""

import math

import numpy as np

from ldct_imaging.image import Pixels

# A typical clinical detector. It matters only for the small share of the noise that is electronic.
READINGS_A_TURN = 1152
CHANNEL_MM = 0.6
ELECTRONIC_VARIANCE = 70.0
"""In photons squared, for one reading of the several detector rows that make a slice."""

_FEWEST_COUNTS = 1.0


def typical_electronic_sigma(views: int, detector_mm: float) -> float:
    """For a simulated ray, which stands for several of a real scanner's readings."""
    return math.sqrt(ELECTRONIC_VARIANCE * READINGS_A_TURN / views * detector_mm / CHANNEL_MM)


def measured_integrals(
    integrals: Pixels, photons: float | Pixels, rng: np.random.Generator, *, electronic_sigma: float = 0.0
) -> Pixels:
    """Line integrals as measured with this many photons in each ray, and a read-out noise in photons."""
    return _from_counts(
        rng.poisson(photons * np.exp(-integrals)).astype(np.float32), photons, rng, electronic_sigma
    )


def measured_at_two_doses(
    integrals: Pixels,
    photons: Pixels,
    dose: float,
    rng: np.random.Generator,
    *,
    electronic_sigma: float = 0.0,
) -> tuple[Pixels, Pixels]:
    """Low dose and full dose. The low-dose scan counts a share of the same photons, as in the Mayo data."""
    expected = photons * np.exp(-integrals)
    low = rng.poisson(dose * expected).astype(np.float32)
    full = low + rng.poisson((1 - dose) * expected).astype(np.float32)
    return _from_counts(low, dose * photons, rng, electronic_sigma), _from_counts(
        full, photons, rng, electronic_sigma
    )


def _from_counts(
    counts: Pixels, photons: float | Pixels, rng: np.random.Generator, electronic_sigma: float
) -> Pixels:
    if electronic_sigma:
        counts = counts + electronic_sigma * rng.standard_normal(counts.shape, np.float32)
    return np.asarray(np.log(photons / np.maximum(counts, _FEWEST_COUNTS)), np.float32)
