"""Each contender's mean scores, and its paired test against the first."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Literal

from pydantic import BaseModel
from scipy import stats

from ldct_imaging.metrics.paired_statistics import Interval
from ldct_models.evaluation.metrics import Measures


class Difference(BaseModel):
    interval: Interval
    p: float | None
    """Of a two-sided paired t-test, not corrected for the number of tests. None without two unlike differences."""


class Row(BaseModel):
    name: str
    means: Measures
    """Over slices."""
    against_first: dict[str, Difference]
    """This one minus the first contender, by measure. Empty for that one."""


class Table(BaseModel):
    units: Literal["patients", "slices"]
    """What the tests count as independent. Slices of one patient are not, so their p is too small."""
    count: int
    rows: list[Row]


def tabulate(patients: Sequence[str], slices: Sequence[Mapping[str, Measures]], first: str) -> Table:
    """`slices` holds each slice's measures by contender."""
    by_patient = len(set(patients)) > 1
    units: Sequence[object] = patients if by_patient else range(len(patients))
    rows = []
    for name, measures in slices[0].items():
        means: Measures = {}
        differences = {}
        for key in measures:
            values = [
                (unit, own, base)
                for unit, one in zip(units, slices, strict=True)
                if (own := one[name][key]) is not None and (base := one[first][key]) is not None
            ]
            means[key] = fmean(own for _, own, _ in values) if values else None
            if values and name != first:
                differences[key] = _difference([(unit, own - base) for unit, own, base in values])
        rows.append(Row(name=name, means=means, against_first=differences))
    return Table(units="patients" if by_patient else "slices", count=len(set(units)), rows=rows)


def mean_over_channels(channels: Sequence[Mapping[str, Measures]]) -> dict[str, Measures]:
    def mean(name: str, key: str) -> float | None:
        known = [value for one in channels if (value := one[name][key]) is not None]
        return fmean(known) if known else None

    return {name: {key: mean(name, key) for key in measures} for name, measures in channels[0].items()}


def _difference(gaps: Sequence[tuple[object, float]]) -> Difference:
    groups = defaultdict(list)
    for unit, gap in gaps:
        groups[unit].append(gap)
    means = list(map(fmean, groups.values()))
    can_test = len(means) > 1 and stdev(means) > 0
    return Difference(
        interval=Interval.of(means), p=float(stats.ttest_1samp(means, 0).pvalue) if can_test else None
    )
