"""Weighted updates as whole numbers that wrap around, so that masks can be added and come off exactly."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from statistics import median_high
from typing import NamedTuple, Self

import numpy as np

from ldct_imaging.image import Pixels
from ldct_models.networks.weight_layout import Layout
from ldct_protocol.updates.quantisation import Octets

_PARAMETER_SCALE = 30_000
"""What is left of 16 bits is room for the sites' rounding."""
_STATISTIC_SCALE = 2.0**30
_LEAST_LIMIT = 2.0**-30
_MOST_PEAK_RATIO = 16
_SEED_STRIDE = 7
_CHUNK = 2**16
"""Values at once: few enough to stay in the processor's cache."""


class Extent(NamedTuple):
    """How large an update is."""

    norm: float
    peak: float
    """The largest change of a parameter, rounded up to a power of two. 0 for none."""

    @classmethod
    def of(cls, update: Pixels, layout: Layout) -> Self:
        parameters = update[: layout.parameters]
        peak = float(max(parameters.max(), -parameters.min()))
        return cls(norm_of(update), peak and power_above(peak))

    @classmethod
    def limit_for(cls, extents: Iterable[Self]) -> Self:
        """What a sum's updates are clipped to. One site's peak cannot make the steps coarse for all."""
        norms, peaks = zip(*extents, strict=True)
        usual = median_high([peak for peak in peaks if peak] or [0])
        return cls(power_above(max(norms)), power_above(min(max(peaks), _MOST_PEAK_RATIO * usual)))


def norm_of(update: Pixels) -> float:
    return math.sqrt(np.einsum("i,i->", update, update, dtype=np.float64))


def power_above(value: float) -> float:
    """Of two, so that a limit does not hang on the last bit of a norm."""
    return float(2.0 ** math.ceil(math.log2(max(value, _LEAST_LIMIT))))


def residue_bytes(layout: Layout) -> int:
    return 4 * layout.statistics + 2 * layout.parameters


class Residues:
    """16 bits for each parameter, after 32 for each statistic."""

    def __init__(self, layout: Layout, octets: Octets | None = None) -> None:
        self.layout = layout
        self.octets = np.zeros(residue_bytes(layout), np.uint8) if octets is None else octets
        statistics, parameters = np.split(self.octets, [4 * layout.statistics])
        self._statistics, self._parameters = statistics.view("<i4"), parameters.view("<i2")

    @classmethod
    def of(cls, update: Pixels, layout: Layout, weight: float, limit: Extent) -> Self:
        """A round's weights sum to at most 1.

        Rounding is random, so that no weight is small enough to take a site out of a sum. Its seed comes from
        the update, which makes it repeatable and keeps it as secret as that is.
        """
        own, (parameters, statistics) = cls(layout), np.split(update, [layout.parameters])
        rng = np.random.default_rng(int.from_bytes(hashlib.sha256(update[::_SEED_STRIDE].tobytes()).digest()))
        for start in range(0, layout.parameters, _CHUNK):
            part = parameters[start : start + _CHUNK].clip(-limit.peak, limit.peak)
            part *= np.float32(weight * _PARAMETER_SCALE / limit.peak)
            part += rng.random(len(part), np.float32)
            own._parameters[start : start + _CHUNK] = np.floor(part, out=part)
        bounded = statistics.astype(np.float64).clip(-limit.norm, limit.norm)
        own._statistics[:] = np.rint(bounded * (weight * _STATISTIC_SCALE / limit.norm))
        return own

    def add(self, other: Self, *, subtract: bool = False) -> None:
        for own, theirs in ((self._statistics, other._statistics), (self._parameters, other._parameters)):
            (np.subtract if subtract else np.add)(own, theirs, out=own)

    def mean(self, weight: float, limit: Extent) -> Pixels:
        """Of the updates in this sum, whose weights come to `weight`."""
        result = np.empty(self.layout.size, np.float32)
        parameters, statistics = np.split(result, [self.layout.parameters])
        np.multiply(self._parameters, np.float32(limit.peak / _PARAMETER_SCALE / weight), out=parameters)
        statistics[:] = self._statistics * (limit.norm / _STATISTIC_SCALE / weight)
        return result

    def could_be_sum_of(self, extents: Sequence[Extent], weight: float, limit: Extent) -> bool:
        """No value of a mean, nor its norm, is larger than the largest part's, beyond rounding."""
        peak = max(int(self._parameters.max()), -int(self._parameters.min()))
        rounding = 2 * math.sqrt(len(extents) * self.layout.size) * limit.peak / _PARAMETER_SCALE / weight
        most_norm = 1.001 * max(one.norm for one in extents) + rounding
        return (
            peak <= weight * _PARAMETER_SCALE + len(extents) + 1
            and norm_of(self.mean(weight, limit)) <= most_norm
        )
