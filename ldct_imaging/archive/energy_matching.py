"""Match the two series of a dual-energy scan."""

import math
from collections import defaultdict
from typing import NamedTuple

from ldct_imaging.archive.pairs.candidates import get_path_parts
from ldct_imaging.archive.pairs.slice_matching import have_same_orientation, match_positions
from ldct_imaging.archive.series import SAME_POSITION_MM, Series, grid_of
from ldct_imaging.dicom.frames import Frame, Skipped


class EnergyPairs(NamedTuple):
    partners: dict[Frame, Frame]
    """The high-energy slice of each low-energy one."""
    unmatched: list[Skipped]


def match_energies(series: list[Series]) -> EnergyPairs:
    """Partners share a patient, a dose, a grid and their positions. Of several, the most alike in name wins."""
    candidates: dict[tuple[object, ...], list[Series]] = defaultdict(list)
    for one in series:
        if one.energy == "high":
            candidates[_scan_of(one)].append(one)
    partners: dict[Frame, Frame] = {}
    ambiguous: set[Frame] = set()
    for low in series:
        if low.energy != "low":
            continue
        offers: dict[Frame, list[tuple[int, Frame]]] = defaultdict(list)
        for high in candidates[_scan_of(low)]:
            common_parts = get_path_parts(low.frames[0].path) & get_path_parts(high.frames[0].path)
            alike = len(common_parts) + len(_words(low) & _words(high))
            for frame, partner in _match_frames(low, high):
                offers[frame].append((alike, partner))
        for frame, found in offers.items():
            most = max(alike for alike, _ in found)
            best, *rivals = (partner for alike, partner in found if alike == most)
            if rivals:
                ambiguous.update((frame, best, *rivals))
            else:
                partners[frame] = best
    matched = {*partners, *partners.values()}
    unmatched = [
        Skipped(
            frame.path,
            "several series could be its partner at the other energy"
            if frame in ambiguous
            else "no slice at the other energy has its position",
        )
        for one in series
        if one.energy
        for frame in one.frames
        if frame not in matched
    ]
    return EnergyPairs(partners, unmatched)


def _match_frames(low: Series, high: Series) -> list[tuple[Frame, Frame]]:
    """No pixel check follows, so the positions must agree in the plane too."""
    index_pairs = match_positions(low, high) if have_same_orientation(low, high) else []
    frame_pairs = [(low.frames[low_index], high.frames[high_index]) for low_index, high_index in index_pairs]
    return [
        (frame, partner)
        for frame, partner in frame_pairs
        if math.dist(frame.position_mm, partner.position_mm) < 2 * SAME_POSITION_MM
    ]


def _scan_of(series: Series) -> tuple[object, ...]:
    return series.patient, series.label.dose, grid_of(series.acquisition)


def _words(series: Series) -> set[str]:
    return set(series.acquisition.description.casefold().split())
