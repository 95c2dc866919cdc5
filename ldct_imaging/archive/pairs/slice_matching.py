"""Match the slices of two series by the positions in their headers."""

import math
from bisect import bisect_left
from itertools import pairwise
from statistics import median

from ldct_imaging.archive.series import SAME_POSITION_MM, Series

IndexPair = tuple[int, int]
"""An index into the frames of each of two series."""

_DEFAULT_THICKNESS_MM = 5.0
_MAX_NEIGHBOUR_THICKNESSES = 2.0


def have_same_orientation(first: Series, second: Series) -> bool:
    return math.dist(first.acquisition.orientation, second.acquisition.orientation) <= 0.01


def find_nearest_index(series: Series, offset_mm: float) -> int:
    """Return the index of the slice of `series` that is nearest to `offset_mm` along the slice normal."""
    offsets_mm = series.offsets_mm
    index = min(bisect_left(offsets_mm, offset_mm), len(offsets_mm) - 1)
    if index and offset_mm - offsets_mm[index - 1] < offsets_mm[index] - offset_mm:
        return index - 1
    return index


def match_positions(first: Series, second: Series, shift_mm: float = 0.0) -> list[IndexPair]:
    """Match each slice of `first`, moved by `shift_mm`, with a slice of `second` less than half a step away.

    Partners have the same thickness. In-plane positions are ignored, because reconstruction programs disagree on them.
    """
    tolerance_mm = max(
        min(_get_step_mm(first), _get_step_mm(second)) / 2 - SAME_POSITION_MM, SAME_POSITION_MM
    )
    index_pairs = []
    for first_index, offset_mm in enumerate(first.offsets_mm):
        second_index = find_nearest_index(second, offset_mm + shift_mm)
        first_thickness_mm = first.frames[first_index].acquisition.thickness_mm
        second_thickness_mm = second.frames[second_index].acquisition.thickness_mm
        is_near = abs(second.offsets_mm[second_index] - offset_mm - shift_mm) < tolerance_mm
        if is_near and are_thicknesses_equal(first_thickness_mm, second_thickness_mm):
            index_pairs.append((first_index, second_index))
    return index_pairs


def are_thicknesses_equal(first_mm: float | None, second_mm: float | None) -> bool:
    """An absent thickness contradicts nothing."""
    return not first_mm or not second_mm or math.isclose(first_mm, second_mm, rel_tol=0.01)


def find_neighbour_indices(series: Series, index: int) -> list[int]:
    """Return the two slices with which to interpolate around slice `index`, or none if a gap prevents it."""
    offsets_mm = series.offsets_mm
    max_step_mm = _MAX_NEIGHBOUR_THICKNESSES * _get_thickness_mm(series)
    for start in (index - 1, index, index - 2):
        window = offsets_mm[max(start, 0) : start + 3]
        if len(window) == 3 and all(0 < after - before <= max_step_mm for before, after in pairwise(window)):
            return [other for other in range(start, start + 3) if other != index]
    return []


def _get_thickness_mm(series: Series) -> float:
    return series.acquisition.thickness_mm or _DEFAULT_THICKNESS_MM


def _get_step_mm(series: Series) -> float:
    """Return the median distance between slices, at most their thickness."""
    steps_mm = [after - before for before, after in pairwise(series.offsets_mm)]
    return min(median(steps_mm or [math.inf]), _get_thickness_mm(series))
