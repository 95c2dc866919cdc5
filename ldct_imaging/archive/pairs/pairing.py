"""Find the pairs of an archive and settle each series' dose: headers propose candidates, and pixels decide."""

import math
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ldct_imaging.archive.dose_labels import Dose, DoseLabel
from ldct_imaging.archive.pairs.candidates import (
    find_header_difference,
    group_equal_stacks,
    group_series,
    propose_across_patients,
    propose_by_thumbnail,
    propose_within_patients,
)
from ldct_imaging.archive.pairs.pixel_cache import PixelCache
from ldct_imaging.archive.pairs.series_comparison import (
    DIFFERENT_RECONSTRUCTION,
    NO_COMMON_POSITIONS,
    SAME_DATA,
    Candidate,
    SeriesComparison,
    compare_candidates,
)
from ldct_imaging.archive.pairs.series_profile import measure_profiles
from ldct_imaging.archive.pairs.slice_matching import find_neighbour_indices, match_positions
from ldct_imaging.archive.pairs.validation import NOT_NOISIER
from ldct_imaging.archive.patients.joining import join_patients
from ldct_imaging.archive.series import OPTED_OUT, Series
from ldct_imaging.dicom.frames import Frame

_MAX_EXPLAINED_SERIES = 16

_Comparisons = dict[Candidate, SeriesComparison]


class SlicePair(NamedTuple):
    low: Frame
    full: Frame


@dataclass(frozen=True, eq=False)
class SeriesPair:
    low: Series
    full: Series
    slices: list[SlicePair]
    max_offset_mm: float = 0.0
    """The largest measured z offset between partners, which is less than a slice step."""
    moved_slice_count: int = 0
    """The number of low-dose slices whose partner is not the one at their stated position."""

    def get_example_frames(self) -> list[tuple[Frame, ...]]:
        """Return the frames that `read_pair` needs for each slice pair: with neighbours if there is a z offset."""
        if not self.max_offset_mm:
            return [tuple(pair) for pair in self.slices]
        frames = self.full.frames
        indices = {id(frame): index for index, frame in enumerate(frames)}
        return [
            (*pair, *(frames[index] for index in find_neighbour_indices(self.full, indices[id(pair.full)])))
            for pair in self.slices
        ]


class RefusedPair(NamedTuple):
    """A low-dose series without a partner, and a full-dose series whose pixels were compared with it."""

    low: Series
    full: Series
    reason: str


@dataclass(frozen=True)
class Pairing:
    """The result of `find_pairs`, for trainable series only."""

    pairs: list[SeriesPair] = field(default_factory=list)
    refused_pairs: list[RefusedPair] = field(default_factory=list)
    unpaired_reasons: dict[Series, str] = field(default_factory=dict)
    """For every low-dose series without a partner."""
    named_labels: dict[Series, DoseLabel] = field(default_factory=dict)
    """The former label of each series whose dose the pixels changed."""
    noisy_series: set[Series] = field(default_factory=set)
    """Series that were labelled full dose, or are a pair's reference, but are too noisy for routine dose."""
    borderline_series: set[Series] = field(default_factory=set)
    """Full-dose series that are noisier than usual, but within the limit for routine dose."""


def find_pairs(all_series: Sequence[Series], cache: PixelCache) -> Pairing:
    """Pair the image series of `all_series`. Updates their dose labels and, for a pair's halves, their patients."""
    # An opt-out may name only one half of a pair, so opted-out series take part until their patients are known.
    eligible = [
        series
        for series in all_series
        if series.excluded in ("", OPTED_OUT) and not series.acquisition.sinogram
    ]
    original_labels = {series: series.label for series in eligible}
    comparisons: _Comparisons = {}

    def compare(candidates: list[Candidate]) -> None:
        new_candidates = [candidate for candidate in candidates if candidate not in comparisons]
        comparisons.update(zip(new_candidates, compare_candidates(new_candidates, cache), strict=True))

    compare(propose_within_patients(eligible))
    # A pair of one patient may have a third half under another ID, so every series takes part in this search.
    stack_groups = [group for group in group_equal_stacks(eligible) if _needs_thumbnails(group, comparisons)]
    profiles = measure_profiles([series for group in stack_groups for series in group], cache)
    compare(propose_by_thumbnail(stack_groups, profiles))
    matched = {
        series for candidate, result in comparisons.items() if not result.error for series in candidate[:2]
    }
    compare(propose_across_patients([series for series in eligible if series not in matched]))

    accepted = {candidate: result for candidate, result in comparisons.items() if not result.error}
    links = [_order_by_noise(candidate, result) for candidate, result in accepted.items()]
    pairs = _select_pairs(_remove_cross_reconstructions(accepted, comparisons))
    _relabel_pairs(pairs, comparisons)
    join_patients(all_series, [(low, full) for low, full in links if low.patient != full.patient])

    trainable = [series for series in eligible if series.trainable]
    pairs = [pair for pair in pairs if pair.low.trainable and pair.full.trainable]
    noisy_series, borderline_series = _relabel_noisy_series(trainable, pairs, cache)
    refused_pairs, unpaired_reasons = _explain_unpaired(all_series, trainable, pairs, comparisons)
    named_labels = {
        series: original_labels[series]
        for series in trainable
        if series.label.dose != original_labels[series].dose
    }
    return Pairing(pairs, refused_pairs, unpaired_reasons, named_labels, noisy_series, borderline_series)


def _needs_thumbnails(group: list[Series], comparisons: _Comparisons) -> bool:
    """Whether `group` may hold a pair that is not among `comparisons`."""
    return len(group) > 2 or not any(
        Candidate(*members, is_labelled) in comparisons
        for members in ((group[0], group[1]), (group[1], group[0]))
        for is_labelled in (True, False)
    )


def _order_by_noise(candidate: Candidate, comparison: SeriesComparison) -> tuple[Series, Series]:
    """Return the noisier series of `candidate`, then the other."""
    return (
        (candidate.second, candidate.first) if comparison.is_reversed else (candidate.first, candidate.second)
    )


def _may_have_dose(series: Series, dose: Dose) -> bool:
    return series.label.dose == dose or not series.label.is_fixed


def _remove_cross_reconstructions(accepted: _Comparisons, comparisons: _Comparisons) -> _Comparisons:
    """Where two reconstructions of one exposure both match a series, keep the one reconstructed most like it."""
    siblings: dict[Series, list[Series]] = defaultdict(list)
    for (first, second, _), comparison in comparisons.items():
        if comparison.error == SAME_DATA:
            siblings[first].append(second)
            siblings[second].append(first)
    mismatches = {
        _order_by_noise(candidate, result): result.mismatch for candidate, result in accepted.items()
    }
    retained = {}
    for candidate, comparison in accepted.items():
        low, full = _order_by_noise(candidate, comparison)
        if all(comparison.mismatch <= mismatches.get((sibling, full), math.inf) for sibling in siblings[low]):
            retained[candidate] = comparison
    return retained


def _select_pairs(accepted: _Comparisons) -> list[SeriesPair]:
    """Give each slice that has less noisy versions one partner, in a series that has none itself."""
    options: dict[Series, list[tuple[Series, SeriesComparison]]] = defaultdict(list)
    for candidate, comparison in accepted.items():
        low, full = _order_by_noise(candidate, comparison)
        if _may_have_dose(low, "low") and _may_have_dose(full, "full"):
            options[low].append((full, comparison))
    pairs = []
    for low, partners in options.items():
        paired_indices: set[int] = set()
        for full, comparison in sorted(partners, key=_rank_partner):
            if full in options:
                continue
            stated_partners = dict(match_positions(low, full))
            index_pairs = (
                stated_partners.items() if comparison.index_pairs is None else comparison.index_pairs
            )
            partner_indices = {
                low_index: full_index
                for low_index, full_index in index_pairs
                if low_index not in paired_indices
            }
            if partner_indices:
                paired_indices.update(partner_indices)
                slices = [
                    SlicePair(low.frames[low_index], full.frames[full_index])
                    for low_index, full_index in partner_indices.items()
                ]
                moved_count = len(partner_indices.items() - stated_partners.items())
                pairs.append(SeriesPair(low, full, slices, comparison.max_offset_mm, moved_count))
    return sorted(pairs, key=lambda pair: (pair.low.patient, pair.low.frames[0].path))


def _rank_partner(option: tuple[Series, SeriesComparison]) -> tuple[bool, float]:
    """Sort key: a trainable series first, then the one reconstructed most alike."""
    full, comparison = option
    return not full.trainable, comparison.mismatch


def _relabel_pairs(pairs: list[SeriesPair], comparisons: _Comparisons) -> None:
    """Label the halves of `pairs`, and any unlabelled reconstruction of a low-dose exposure."""
    doses: dict[Series, Dose] = {}
    for candidate, comparison in comparisons.items():
        low, full = _order_by_noise(candidate, comparison)
        if not comparison.error and _may_have_dose(low, "low") and _may_have_dose(full, "full"):
            doses[low] = "low"
    doses |= {pair.full: "full" for pair in pairs}
    for candidate, comparison in comparisons.items():
        if comparison.error == SAME_DATA:
            for series, other in ((candidate.first, candidate.second), (candidate.second, candidate.first)):
                if series.label.source == "assumed" and doses.get(other, other.label.dose) == "low":
                    doses.setdefault(series, "low")
    for series, dose in doses.items():
        if series.label.dose != dose or series.label.source == "assumed":
            series.label = DoseLabel(dose, "pair")


def _relabel_noisy_series(
    series_list: list[Series], pairs: list[SeriesPair], cache: PixelCache
) -> tuple[set[Series], set[Series]]:
    """Label as low dose the series outside `pairs` that are too noisy for routine dose.

    Returns `Pairing.noisy_series` and `Pairing.borderline_series`.
    """
    references = {pair.full for pair in pairs}
    # A name that a noisier partner confirms needs no further evidence. Half of a dual-energy scan has half its dose.
    targets = [
        series
        for series in series_list
        if series.label.dose == "full"
        and not series.label.is_fixed
        and not series.energy
        and (series not in references or series.label.source == "pair")
    ]
    profiles = measure_profiles(targets, cache)
    noisy_series = {series for series in targets if profiles[series].is_too_noisy_for_routine_dose}
    for series in noisy_series - references:
        series.label = DoseLabel("low", "noise")
    return noisy_series, {series for series in targets if profiles[series].is_unusually_noisy} - noisy_series


def _explain_unpaired(
    all_series: Sequence[Series], trainable: list[Series], pairs: list[SeriesPair], comparisons: _Comparisons
) -> tuple[list[RefusedPair], dict[Series, str]]:
    """Return the refused candidates of the low-dose series without a partner, and the reason for each such series."""
    paired = {pair.low for pair in pairs}
    unpaired = [series for series in trainable if series.label.dose == "low" and series not in paired]
    errors: dict[Series, dict[Series, str]] = defaultdict(dict)
    for candidate, comparison in comparisons.items():
        low, full = _order_by_noise(candidate, comparison)
        errors[low][full] = comparison.error or DIFFERENT_RECONSTRUCTION
        errors[full][low] = comparison.error or NOT_NOISIER
    full_dose_by_patient = group_series(
        (series for series in all_series if series.label.dose == "full"), lambda series: series.patient
    )
    refused_pairs = []
    reasons = {}
    for low in unpaired:
        refused = [
            RefusedPair(low, other, error)
            for other, error in errors[low].items()
            if other.patient == low.patient and other.label.dose == "full" and error != NO_COMMON_POSITIONS
        ]
        refused_pairs += refused
        others = [pair.full for pair in refused] or full_dose_by_patient[low.patient][:_MAX_EXPLAINED_SERIES]
        if not others:
            reasons[low] = "the patient has no full-dose series"
            continue
        other = min(
            others, key=lambda series: (not series.trainable, bool(find_header_difference(low, series)))
        )
        reason = (
            errors[low].get(other)
            or (other.excluded and f"that series is excluded: {other.excluded}")
            or find_header_difference(low, other)
            or "no full-dose series has a similar path or a similar middle slice"
        )
        reasons[low] = f"compared with {os.path.dirname(other.frames[0].path)}, {reason}"
    return refused_pairs, reasons
