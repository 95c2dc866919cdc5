"""Compare two series by their pixels: which is the noisier, and which of their slices show the same anatomy."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from statistics import median
from typing import NamedTuple

import numpy as np

from ldct_core.deterministic import evenly_spaced
from ldct_imaging.archive.pairs.alignment import Neighbours, compute_block_means, find_valid_mask
from ldct_imaging.archive.pairs.noise_measurement import (
    NoiseComparison,
    compare_noise,
    compute_noise_ratio,
    compute_roughness,
)
from ldct_imaging.archive.pairs.pixel_cache import ImageLoader, PixelCache
from ldct_imaging.archive.pairs.slice_matching import (
    find_nearest_index,
    find_neighbour_indices,
    match_positions,
)
from ldct_imaging.archive.pairs.validation import IDENTICAL, NOT_NOISIER, check_slice_pair
from ldct_imaging.archive.series import SAME_POSITION_MM, Series
from ldct_imaging.image import Image

NO_COMMON_POSITIONS = "they have no slice position in common"
EQUAL_NOISE = "they are about equally noisy"
SAME_DATA = "they share their noise, as FBP and iterative reconstructions of one exposure do"
DIFFERENT_RECONSTRUCTION = "their noise textures differ, as between two reconstruction algorithms"

_UNREADABLE = "none of the sampled slices could be read"
_SAMPLE_COUNT = 3
_MIN_NOISE_RATIO = 1.15
"""For the pixels to decide the dose without names, or against them. It is the noise at 75% of the dose."""
_MIN_COARSE_NOISE_RATIO = 1.05
_MIN_SAME_DATA_CORRELATION = 0.2
_MAX_LABELLED_CORRELATION = 0.06
_MAX_UNLABELLED_CORRELATION = 0.02
"""Real pairs measure below 0, and a strong non-linear filter of the same data measures 0.06 or more."""
_EXPECTED_TEXTURE_RATIO = 1.1
"""Above 1, because anatomy is a larger part of the coarse detail in the less noisy image."""
_SEARCH_RADIUS = 4
_MAX_DESCENT_STEPS = 16
_MIN_INTERPOLATED_OFFSET_MM = 0.05


class Candidate(NamedTuple):
    """Two series whose headers allow a pair."""

    first: Series
    second: Series
    is_labelled: bool
    """Whether `first` is labelled low dose and `second` full dose."""


class SeriesComparison(NamedTuple):
    error: str
    """Why the series are not a pair; empty if they are."""
    is_reversed: bool = False
    """Whether the candidate's `second` is the noisier."""
    noise_ratio: float = 1.0
    mismatch: float = 0.0
    """How unlike their reconstructions are, for ranking; about 0 for equal ones."""
    max_offset_mm: float = 0.0
    """The largest sub-slice z offset in the checked slices; 0 if it is negligible."""
    index_pairs: Sequence[Sequence[int]] | None = None
    """Slices of the noisier series and their partners, if those differ from `match_positions`."""


class _SliceMatch(NamedTuple):
    low_index: int
    full_index: int
    error: str
    offset_mm: float = 0.0
    edge_ratio: float = 1.0
    noise_ratio: float = 1.0
    noise: NoiseComparison | None = None


def compare_candidates(candidates: Sequence[Candidate], cache: PixelCache) -> list[SeriesComparison]:
    """Return the comparison of each of `candidates`, from `cache` where its files are unchanged."""

    def get_key(candidate: Candidate) -> object:
        first_digest = cache.get_series_digest(candidate.first)
        return first_digest, cache.get_series_digest(candidate.second), candidate.is_labelled

    results = cache.measure_all("Checking pairs", candidates, get_key, _compare_series)
    return [SeriesComparison(*result) for result in results]


def _compare_series(candidate: Candidate, loader: ImageLoader) -> SeriesComparison:
    """Try the positions in the headers, and then, for equally long series, slices of equal rank."""
    first, second, _ = candidate
    comparison = _compare_at_shift(candidate, 0.0, loader)
    shift_mm = second.offsets_mm[0] - first.offsets_mm[0]
    is_misplaced = comparison.error not in ("", EQUAL_NOISE, SAME_DATA, IDENTICAL, DIFFERENT_RECONSTRUCTION)
    if is_misplaced and len(first.frames) == len(second.frames) and abs(shift_mm) > SAME_POSITION_MM:
        shifted = _compare_at_shift(candidate, shift_mm, loader)
        if not shifted.error or comparison.error == NO_COMMON_POSITIONS:
            return shifted
    return comparison


def _compare_at_shift(candidate: Candidate, shift_mm: float, loader: ImageLoader) -> SeriesComparison:
    first, second, is_labelled = candidate
    index_pairs = match_positions(first, second, shift_mm)
    if not index_pairs:
        return SeriesComparison(NO_COMMON_POSITIONS)
    for first_index, second_index in evenly_spaced(index_pairs, _SAMPLE_COUNT):
        first_image = loader.load(first.frames[first_index])
        second_image = loader.load(second.frames[second_index])
        if first_image and second_image:
            break
    else:
        return SeriesComparison(_UNREADABLE)
    noise_ratio = compute_roughness(first_image) / compute_roughness(second_image)
    # One slice varies, so this test only saves the work on series that are clearly alike.
    min_ratio = math.sqrt(_MIN_NOISE_RATIO)
    if not is_labelled and 1 / min_ratio < noise_ratio < min_ratio:
        return SeriesComparison(EQUAL_NOISE)
    if noise_ratio > 1 / min_ratio:
        return _SliceMatcher(first, second, loader, is_labelled).compare(shift_mm, is_confirming=is_labelled)
    comparison = _SliceMatcher(second, first, loader, is_labelled).compare(-shift_mm, is_confirming=False)
    return comparison._replace(is_reversed=True)


class _SliceMatcher:
    """Finds the slices of `full` that show the anatomy of the slices of `low`."""

    def __init__(self, low: Series, full: Series, loader: ImageLoader, is_labelled: bool) -> None:
        self._low = low
        self._full = full
        self._loader = loader
        self._is_labelled = is_labelled
        self._load_full = lru_cache(2 * _SEARCH_RADIUS + 3)(lambda index: loader.load(full.frames[index]))

    def compare(self, shift_mm: float, *, is_confirming: bool) -> SeriesComparison:
        """Judge the series by most of a few slices, starting from the header positions plus `shift_mm`.

        With `is_confirming`, the labels already say that `low` is the lower dose, and less evidence is required.
        """
        index_pairs = match_positions(self._low, self._full, shift_mm)
        samples = evenly_spaced(index_pairs, _SAMPLE_COUNT)
        matches: list[_SliceMatch] = []
        errors: list[str] = []
        for low_index, full_index in samples:
            if match := self._match_slice(low_index, full_index, measure_noise=True):
                matches.append(match)
                errors += [match.error] if match.error else []
            # Most unlabelled candidates are contrast phases, so their first slice must pass.
            if 2 * len(errors) > (len(samples) if self._is_labelled else len(matches)):
                break
        if not matches:
            return SeriesComparison(_UNREADABLE if samples else NO_COMMON_POSITIONS)
        if 2 * len(errors) > len(matches):
            # A reconstruction filter also changes edges, so shared noise is the more specific cause.
            is_same_data = _get_correlation(matches) > _MIN_SAME_DATA_CORRELATION
            return SeriesComparison(SAME_DATA if is_same_data else Counter(errors).most_common(1)[0][0])
        accepted = [match for match in matches if not match.error]
        comparison = _evaluate_noise(accepted, is_confirming)
        if comparison.error:
            return comparison
        if shift_mm or any((match.low_index, match.full_index) not in samples for match in accepted):
            accepted = self._match_all_slices(accepted[0])
            comparison = comparison._replace(index_pairs=[match[:2] for match in accepted])
        max_offset_mm = max((abs(match.offset_mm) for match in accepted), default=0.0)
        return comparison._replace(
            max_offset_mm=max_offset_mm * (max_offset_mm > _MIN_INTERPOLATED_OFFSET_MM)
        )

    def _match_all_slices(self, anchor: _SliceMatch) -> list[_SliceMatch]:
        """Find every partner by its pixels, since the headers have proved wrong. `anchor` is a known match."""
        accepted = []
        for low_index, offset_mm in enumerate(self._low.offsets_mm):
            shift_mm = self._full.offsets_mm[anchor.full_index] - self._low.offsets_mm[anchor.low_index]
            match = self._match_slice(low_index, find_nearest_index(self._full, offset_mm + shift_mm))
            if match and not match.error:
                accepted.append(match)
                anchor = match
        return accepted

    def _match_slice(
        self, low_index: int, full_index: int, *, measure_noise: bool = False
    ) -> _SliceMatch | None:
        """Check the best partner near `full_index`. Returns None if either slice is unreadable."""
        low_image = self._loader.load(self._low.frames[low_index])
        full_image = self._load_full(full_index)
        if low_image is None or full_image is None:
            return None
        valid_blocks = compute_block_means(find_valid_mask(low_image, full_image)) == 1
        low_blocks = compute_block_means(low_image.hu)[valid_blocks]

        @lru_cache
        def compute_distance(index: int) -> float:
            image = self._load_full(index) if 0 <= index < len(self._full.frames) else None
            if image is None or not low_blocks.size:
                return math.inf
            return float(np.square(compute_block_means(image.hu)[valid_blocks] - low_blocks).mean())

        # Where the anatomy hardly changes along z, noise must not move a slice from its stated position.
        min_improvement = 1.1 + 5 / math.sqrt(max(low_blocks.size, 1))

        def find_best_index(index: int, radius: int) -> int:
            for _ in range(_MAX_DESCENT_STEPS):
                nearest_index = min(range(index - radius, index + radius + 1), key=compute_distance)
                if compute_distance(nearest_index) * min_improvement >= compute_distance(index):
                    break
                index = nearest_index
                radius = 1
            return index

        match = self._check_slice(low_index, low_image, find_best_index(full_index, 1), measure_noise)
        if match.error and self._is_labelled:
            best_index = find_best_index(full_index, _SEARCH_RADIUS)
            if best_index != match.full_index:
                return self._check_slice(low_index, low_image, best_index, measure_noise)
        return match

    def _check_slice(
        self, low_index: int, low_image: Image, full_index: int, measure_noise: bool
    ) -> _SliceMatch:
        indices = [full_index, *find_neighbour_indices(self._full, full_index)]
        images = [image for index in indices if (image := self._load_full(index))]
        frames = [self._full.frames[index] for index in indices]
        neighbours = Neighbours.from_frames(frames, images[1:]) if len(images) == 3 else None
        check = check_slice_pair(low_image, images[0], neighbours)
        match = _SliceMatch(low_index, full_index, check.error, check.offset_mm, check.edge_ratio)
        if not measure_noise:
            return match
        match = match._replace(noise=compare_noise(low_image.hu, check.aligned_hu, check.valid_mask))
        if check.error:
            return match
        return match._replace(noise_ratio=compute_noise_ratio(low_image.hu, images[0].hu, check.valid_mask))


def _get_correlation(matches: Sequence[_SliceMatch]) -> float:
    return median([match.noise.correlation for match in matches if match.noise] or [0.0])


def _evaluate_noise(matches: Sequence[_SliceMatch], is_confirming: bool) -> SeriesComparison:
    """Decide whether aligned slices differ by dose, rather than by reconstruction or not at all."""
    noise_ratio = median(match.noise_ratio for match in matches)
    correlation = _get_correlation(matches)
    texture_ratio = median([match.noise.texture_ratio for match in matches if match.noise] or [1.0])
    if correlation > _MIN_SAME_DATA_CORRELATION:
        return SeriesComparison(SAME_DATA)
    if correlation > (_MAX_LABELLED_CORRELATION if is_confirming else _MAX_UNLABELLED_CORRELATION):
        return SeriesComparison(DIFFERENT_RECONSTRUCTION)
    if noise_ratio <= (1 if is_confirming else _MIN_NOISE_RATIO):
        return SeriesComparison(NOT_NOISIER if is_confirming else EQUAL_NOISE)
    # Iterative reconstruction removes mostly fine noise, whereas a higher dose lowers noise at every scale.
    if not is_confirming and noise_ratio / texture_ratio < _MIN_COARSE_NOISE_RATIO:
        return SeriesComparison(DIFFERENT_RECONSTRUCTION)
    mismatch = (
        abs(math.log(max(texture_ratio, 1e-3) / _EXPECTED_TEXTURE_RATIO))
        + math.log(max(median(match.edge_ratio for match in matches), 1)) / 4
    )
    return SeriesComparison("", noise_ratio=noise_ratio, mismatch=mismatch)
