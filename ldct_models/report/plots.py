"""Line plots as SVG, which needs no script and prints sharply."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 350, 24, 190


class Plot(NamedTuple):
    """In the units of a 360 x 230 drawing."""

    title: str
    x_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: dict[str, str]
    """The points of each, by its name."""
    box: tuple[int, int, int, int] = (_LEFT, _RIGHT, _TOP, _BOTTOM)


def plot(
    title: str, x_label: str, x: Sequence[float], lines: Mapping[str, Sequence[float]], *, log_x: bool = False
) -> Plot:
    """The y axis starts at zero."""
    x_ticks = list(x) if log_x else _ticks(max(x))[:-1]
    y_ticks = _ticks(max(max(one) for one in lines.values()))
    scale = np.log if log_x else np.array

    def across(values: Sequence[float]) -> list[float]:
        return list(np.interp(scale(values), scale([x[0], x[-1]]), (_LEFT, _RIGHT)).round(1).tolist())

    def down(values: Sequence[float]) -> list[float]:
        return list(np.interp(values, (0, y_ticks[-1]), (_BOTTOM, _TOP)).round(1).tolist())

    return Plot(
        title,
        x_label,
        [(place, f"{tick:g}") for place, tick in zip(across(x_ticks), x_ticks, strict=True)],
        [(place, f"{tick:g}") for place, tick in zip(down(y_ticks), y_ticks, strict=True)],
        {
            name: " ".join(map("{},{}".format, across(x), down(one), strict=True))
            for name, one in lines.items()
        },
    )


def _ticks(highest: float) -> list[float]:
    """Round numbers from zero to `highest` or beyond."""
    highest = max(highest, 1e-6)
    power = 10.0 ** math.floor(math.log10(highest / 6))
    step = next(one * power for one in (1, 2, 5, 10, 20) if highest / (one * power) <= 7)
    return [index * step for index in range(math.ceil(highest / step) + 1)]
