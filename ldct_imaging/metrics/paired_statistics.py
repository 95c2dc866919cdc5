"""A mean with its uncertainty."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Self

from pydantic import Field

from ldct_core.settings import Settings

_CONFIDENCE = 0.95


class Interval(Settings):
    mean: float = Field(ge=-1e4, le=1e4)
    margin: float | None = Field(None, ge=0, le=1e4)
    """Half of Student's 95% interval; None for a single value."""

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        from scipy.special import stdtrit  # slow to import, and the schemas need only the fields

        if (count := len(values)) < 2:
            return cls(mean=fmean(values))
        quantile = float(stdtrit(count - 1, (1 + _CONFIDENCE) / 2))
        return cls(mean=fmean(values), margin=quantile * stdev(values) / math.sqrt(count))

    def __str__(self) -> str:
        return f"{self.mean:+.2f}" + ("" if self.margin is None else f" ± {self.margin:.2f}")
