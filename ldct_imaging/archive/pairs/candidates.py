"""Propose the series that may form pairs. Each series gets a bounded number, so that the work is linear."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np

from ldct_imaging.archive.dose_labels import parse_reconstruction
from ldct_imaging.archive.pairs.series_comparison import Candidate
from ldct_imaging.archive.pairs.series_profile import THUMBNAIL_SIZE, SeriesProfile
from ldct_imaging.archive.pairs.slice_matching import are_thicknesses_equal, have_same_orientation
from ldct_imaging.archive.series import Series

_MAX_EXHAUSTIVE_GROUP_SIZE = 12
_MAX_SAME_PATIENT_CANDIDATES = 6
_MAX_OTHER_PATIENT_CANDIDATES = 3
_MAX_SERIES_PER_PATH_PART = 32
"""A directory name that more series share says little about which of them belong together."""
_MAX_THUMBNAIL_RMS_HU = 15.0
_THUMBNAIL_NEIGHBOUR_COUNT = 3
_THUMBNAIL_BATCH_SIZE = 128
_THUMBNAIL_WINDOW_SIZE = 512
_MIN_ROUGHNESS_RATIO = 1.1


def group_series[Key: Hashable](
    series_list: Iterable[Series], get_key: Callable[[Series], Key]
) -> dict[Key, list[Series]]:
    groups: dict[Key, list[Series]] = defaultdict(list)
    for series in series_list:
        groups[get_key(series)].append(series)
    return groups


def get_path_parts(path: str) -> set[str]:
    return set(path.replace("\\", "/").split("/"))


def find_header_difference(first: Series, second: Series) -> str:
    """Return the reconstruction setting in which the headers of two series differ, or an empty string."""
    a = first.acquisition
    b = second.acquisition
    if first.energy != second.energy:
        return "they are at different energies"
    if (a.rows, a.columns) != (b.rows, b.columns):
        return f"their matrices differ: {a.rows} x {a.columns} and {b.rows} x {b.columns}"
    if not all(math.isclose(*sizes, rel_tol=1e-3) for sizes in zip(a.spacing_mm, b.spacing_mm, strict=True)):
        return f"their pixel spacings differ: {a.pixel_mm:.4g} and {b.pixel_mm:.4g} mm"
    if a.kernel.casefold() != b.kernel.casefold():
        return f"their kernels differ: '{a.kernel}' and '{b.kernel}'"
    if not any(
        are_thicknesses_equal(first.frames[index].acquisition.thickness_mm, frame.acquisition.thickness_mm)
        for index in (0, -1)
        for frame in (second.frames[0], second.frames[-1])
    ):
        return f"their slice thicknesses differ: {a.thickness_mm:g} and {b.thickness_mm:g} mm"
    if not have_same_orientation(first, second):
        return "their orientations differ"
    if _have_different_reconstructions(a.description, b.description):
        return f"their reconstructions differ: '{a.description}' and '{b.description}'"
    if first.label.dose == second.label.dose and a.kvp and b.kvp and a.kvp != b.kvp:
        return f"their tube voltages differ: {a.kvp:g} and {b.kvp:g} kV"
    return ""


def propose_within_patients(series_list: Sequence[Series]) -> list[Candidate]:
    """Return candidates among the series of each patient: all, or those with the most similar paths."""
    proposals: list[tuple[Series, Series]] = []
    for group in group_series(
        series_list, lambda series: (series.patient, _get_settings_key(series))
    ).values():
        if len(group) <= _MAX_EXHAUSTIVE_GROUP_SIZE:
            proposals += combinations(group, 2)
        else:
            proposals += _propose_by_path(group, group, _MAX_SAME_PATIENT_CANDIDATES)
    return _create_candidates(proposals)


def propose_across_patients(series_list: Sequence[Series]) -> list[Candidate]:
    """Return candidates for low-dose series whose partner has another patient ID, but a similar path."""
    proposals: list[tuple[Series, Series]] = []
    for get_key in (_get_origin_key, _get_range_key):
        for group in group_series(series_list, get_key).values():
            by_dose = group_series(group, lambda series: series.label.dose)
            proposals += _propose_by_path(by_dose["low"], by_dose["full"], _MAX_OTHER_PATIENT_CANDIDATES)
    return _create_candidates(proposals)


def group_equal_stacks(series_list: Sequence[Series]) -> list[list[Series]]:
    """Return the groups of two or more series with equal settings and slice count."""
    groups = group_series(series_list, lambda series: (_get_settings_key(series), len(series.frames)))
    return [group for group in groups.values() if len(group) > 1]


def propose_by_thumbnail(
    groups: Iterable[list[Series]], profiles: Mapping[Series, SeriesProfile]
) -> list[Candidate]:
    """Return candidates, within each of `groups`, whose middle slices look alike but for their noise."""
    proposals: list[tuple[Series, Series]] = []
    for group in groups:
        members = [series for series in group if profiles[series].thumbnail]
        for indices in _find_near_thumbnails([profiles[series].thumbnail for series in members]):
            first, second = (members[index] for index in indices)
            lower, higher = sorted((profiles[first].roughness_hu, profiles[second].roughness_hu))
            if higher > _MIN_ROUGHNESS_RATIO * lower:
                proposals.append((first, second))
    return _create_candidates(proposals)


def _find_near_thumbnails(thumbnails: list[list[int]]) -> Iterator[tuple[int, int]]:
    """Yield the index of each thumbnail with those of its few nearest neighbours.

    Thumbnails are sorted by their mean and compared within a window, which keeps the time linear.
    """
    points = np.array(thumbnails, np.float64).reshape(-1, THUMBNAIL_SIZE**2)
    order = points.sum(1).argsort(kind="stable")
    squared_norms = np.square(points).sum(1)
    for start in range(0, len(order), _THUMBNAIL_BATCH_SIZE):
        stop = start + _THUMBNAIL_BATCH_SIZE
        batch = order[start:stop]
        window = order[max(start - _THUMBNAIL_WINDOW_SIZE, 0) : stop + _THUMBNAIL_WINDOW_SIZE]
        distances = squared_norms[batch, None] + squared_norms[window] - 2 * points[batch] @ points[window].T
        distances[batch[:, None] == window] = np.inf
        rows = np.arange(len(batch))
        for _ in range(_THUMBNAIL_NEIGHBOUR_COUNT):
            columns = distances.argmin(1)
            is_near = distances[rows, columns] <= (_MAX_THUMBNAIL_RMS_HU * THUMBNAIL_SIZE) ** 2
            yield from zip(batch[is_near].tolist(), window[columns[is_near]].tolist(), strict=True)
            distances[rows, columns] = np.inf


def _propose_by_path(
    series_list: Sequence[Series], others: Sequence[Series], count: int
) -> Iterator[tuple[Series, Series]]:
    """Yield each of `series_list` with up to `count` of `others` that share the most path parts, or a study."""
    if not series_list:
        return
    index: dict[str, list[Series]] = defaultdict(list)
    for other in others:
        for part in _get_affinity_terms(other):
            index[part].append(other)
    for series in series_list:
        scores: Counter[Series] = Counter()
        for part in _get_affinity_terms(series):
            if len(index[part]) <= _MAX_SERIES_PER_PATH_PART:
                scores.update(other for other in index[part] if other is not series)
        yield from ((series, other) for other in heapq.nlargest(count, scores, scores.__getitem__))


def _get_affinity_terms(series: Series) -> list[str]:
    return sorted(get_path_parts(series.frames[0].path) | {series.acquisition.study_uid})


def _create_candidates(proposals: Iterable[tuple[Series, Series]]) -> list[Candidate]:
    """Return each allowed proposal once, with the low-dose series first, and otherwise in order of path."""
    candidates: dict[Candidate, None] = {}
    for proposal in proposals:
        first, second = sorted(
            proposal, key=lambda series: (series.label.dose != "low", series.frames[0][:3])
        )
        is_labelled = first.label.dose != second.label.dose
        is_decided = first.label.is_fixed and second.label.is_fixed and not is_labelled
        is_useful = first is not second and (first.trainable or second.trainable) and not is_decided
        if is_useful and not find_header_difference(first, second):
            candidates[Candidate(first, second, is_labelled)] = None
    return list(candidates)


def _get_settings_key(series: Series) -> Hashable:
    acquisition = series.acquisition
    # Programs round the pixel spacing differently, but the field of view is usually a whole number of millimetres.
    field_of_view_mm = round(acquisition.spacing_mm[1] * acquisition.columns + 0.25)
    return (
        series.energy,
        acquisition.rows,
        acquisition.columns,
        field_of_view_mm,
        acquisition.kernel.casefold(),
    )


def _get_origin_key(series: Series) -> Hashable:
    x_mm, y_mm, _ = series.frames[0].position_mm
    return _get_settings_key(series), round(x_mm, 1), round(y_mm, 1)


def _get_range_key(series: Series) -> Hashable:
    return _get_settings_key(series), round(series.offsets_mm[0], 1)


def _have_different_reconstructions(first_description: str, second_description: str) -> bool:
    first_name, first_strength = parse_reconstruction(first_description)
    second_name, second_strength = parse_reconstruction(second_description)
    if not first_name or not second_name:
        return False
    return first_name != second_name or bool(
        first_strength and second_strength and first_strength != second_strength
    )
