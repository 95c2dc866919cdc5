"""The kinds of training data, and where an archive holds them. Loads without torch."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Literal

from ldct_imaging.dicom.frames import Frame

if TYPE_CHECKING:
    from ldct_imaging.archive.scan import Archive
    from ldct_imaging.archive.series import Series
    from ldct_models.tasks import TaskName

DataKind = Literal["pairs", "routine", "unlabelled", "low", "volumes", "sparse", "sinograms"]
Reference = Literal["full dose", "inserted noise", "neighbouring slices", "all views"]

IN_WORDS: dict[DataKind, str] = {
    "pairs": "low/full-dose pairs",
    "routine": "routine-dose slices",
    "unlabelled": "low-dose slices without a partner",
    "low": "low-dose slices",
    "volumes": "low-dose volumes",
    "sparse": "routine-dose slices",
    "sinograms": "dual-energy sinograms with a reference",
}
REFERENCES: dict[DataKind, Reference] = {
    "pairs": "full dose",
    "routine": "inserted noise",
    "volumes": "neighbouring slices",
    "unlabelled": "inserted noise",
    "sparse": "all views",
    "sinograms": "full dose",
}
"""What scores on each kind are made with, the most telling first. Unlike scores are never averaged."""
PAIRED: dict[TaskName, DataKind] = {
    "hu-image": "pairs",
    "material-pair": "pairs",
    "sparse-view": "sparse",
    "dual-energy-sinogram": "sinograms",
}
"""The kind whose examples have a true reference."""

Frames = tuple[Frame, ...]
"""The frames of one example, in the order of its planes. A pair may end with the neighbours that `read_pair` takes."""
Pool = list[tuple["Series", list[Frames]]]

_FARTHEST_NEIGHBOUR_MM = 6.0
_ROUNDING_MM = 0.01


def pools(archive: Archive, task: TaskName) -> dict[DataKind, Pool]:
    """The examples of each kind that the archive holds. A slice may serve as several kinds."""
    found: dict[DataKind, Pool]
    if task == "dual-energy-sinogram":
        found = {"sinograms": _each(one for one in archive.usable if one.acquisition.sinogram == "pair")}
    elif task == "sparse-view":
        found = {"sparse": _each(archive.routine_series)}
    else:
        found = _of_images(archive)
        if task == "material-pair":
            found = _at_both_energies({kind: found[kind] for kind in ("pairs", "unlabelled")}, archive)
    return {kind: kept for kind, pool in found.items() if (kept := [part for part in pool if part[1]])}


def _each(all_series: Iterable[Series]) -> Pool:
    return [(series, [(one,) for one in series.frames]) for series in all_series]


def _of_images(archive: Archive) -> dict[DataKind, Pool]:
    paired = {pair.low for pair in archive.slice_pairs}
    low = [one for one in archive.usable if one.label.dose == "low" and not one.acquisition.sinogram]
    return {
        "pairs": [(pair.low, pair.get_example_frames()) for pair in archive.pairs],
        "unlabelled": [(series, [(one,) for one in series.frames if one not in paired]) for series in low],
        "routine": _each(series for series in archive.routine_series if series.acquisition.has_square_pixels),
        "low": _each(low),
        "volumes": [(series, list(_with_neighbours(series))) for series in low],
    }


def _with_neighbours(series: Series) -> Iterator[Frames]:
    """Overlapping slices share noise, so a neighbour is the nearest that is at least a thickness away."""
    frames, offsets = series.frames, series.offsets_mm
    for frame, offset in zip(frames, offsets, strict=True):
        if not (thickness := frame.acquisition.thickness_mm):
            continue
        apart = thickness - _ROUNDING_MM
        sides = [
            frames[index]
            for index in (bisect_right(offsets, offset - apart) - 1, bisect_left(offsets, offset + apart))
            if 0 <= index < len(frames)
            and abs(offsets[index] - offset) <= _FARTHEST_NEIGHBOUR_MM + _ROUNDING_MM
        ]
        if sides:
            yield frame, sides[0], sides[-1]


def _at_both_energies(found: dict[DataKind, Pool], archive: Archive) -> dict[DataKind, Pool]:
    partner = archive.energies.partners
    return {
        kind: [
            (
                series,
                [
                    tuple(plane for frame in frames for plane in (frame, partner[frame]))
                    for frames in examples
                    if all(frame in partner for frame in frames)
                ],
            )
            for series, examples in pool
        ]
        for kind, pool in found.items()
    }
