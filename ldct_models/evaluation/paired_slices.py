"""Walk the slices of a folder that have a reference for a task, a few at a time."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ldct_core.errors import FedctError
from ldct_core.progress import Progress
from ldct_imaging.archive.scan import scan
from ldct_imaging.archive.selection import Selection
from ldct_imaging.archive.slice_loading import read_images, read_pair, read_sinogram_pair
from ldct_imaging.dicom.frames import Frame, Skipped
from ldct_imaging.dicom.reader import Reader
from ldct_imaging.dual_energy import Mixing
from ldct_imaging.errors import UnusableFileError
from ldct_imaging.image import Mask, Pixels
from ldct_imaging.physics.reconstruction import few_views
from ldct_models.data.kinds import IN_WORDS, PAIRED, Frames, pools
from ldct_models.inference.restorer import Scan, dual_energy_for
from ldct_models.inference.slice_pool import measure_each
from ldct_models.tasks import TaskName
from ldct_models.training.settings import USUAL_VIEWS


class PairedSlice(NamedTuple):
    number: int
    """From 0, among `total`."""
    total: int
    patient: str
    frame: Frame
    scan: Scan
    low: Pixels
    """(channels, rows, columns): the scan as pictures, as is `full`."""
    full: Pixels
    measured: Mask


def map_pairs[Result](
    work: Callable[[PairedSlice], Result],
    folder: str | Path,
    task: TaskName,
    views: int | None,
    selection: Selection | None,
    progress: Progress,
) -> tuple[list[Result], list[Skipped]]:
    """There is at least one result."""
    mixing, archive = dual_energy_for(task, selection), scan(folder, selection=selection, progress=progress)
    (archive.require_pairs if PAIRED[task] == "pairs" else archive.require_series)()
    pool = pools(archive, task).get(PAIRED[task], [])
    pairs = [(series.patient, frames) for series, found in pool for frames in found]
    if not pairs:
        lacking = "slice at both energies and both doses" if mixing else IN_WORDS[PAIRED[task]]
        raise FedctError(f"{archive.root} holds no {lacking}. See 'fedct scan'.")

    def read_and_work(number: int, reader: Reader) -> Result | Skipped:
        patient, frames = pairs[number]
        if isinstance(found := _read(frames, reader, task, mixing, views or USUAL_VIEWS), Skipped):
            return found
        own, reference, measured = found
        low, full = (own.pictures(task, planes) for planes in (own.planes, reference))
        try:
            return work(PairedSlice(number, len(pairs), patient, frames[0], own, low, full, measured))
        except UnusableFileError as error:
            return Skipped(frames[0].path, str(error))

    results, skipped = measure_each(read_and_work, range(len(pairs)), progress, "Scoring")
    if not results:
        raise FedctError(f"No pair in {archive.root} could be scored: {skipped[-1].reason}.")
    return results, archive.left_out + skipped


def _read(
    frames: Frames, reader: Reader, task: TaskName, mixing: Mixing | None, views: int
) -> tuple[Scan, Pixels, Mask] | Skipped:
    if task == "dual-energy-sinogram":
        if isinstance(found := read_sinogram_pair(frames[0]), Skipped):
            return found
        sinogram, reference = found
        return Scan(sinogram.integrals, sinogram=sinogram), reference, sinogram.in_view
    if task == "sparse-view":
        if isinstance(images := read_images(frames, reader), Skipped):
            return images
        sinogram, streaked, whole = few_views(images[0], views)
        return Scan(streaked.hu[None], sinogram=sinogram), whole.hu[None], ~whole.padding
    if isinstance(sides := read_pair(frames, reader, energy_count=2 if mixing else 1), Skipped):
        return sides
    low, full = (np.stack([image.hu for image in side]) for side in sides)
    if mixing:
        low, full = mixing.materials(low), mixing.materials(full)
    return Scan(low, mixing), full, ~np.any([image.padding for side in sides for image in side], axis=0)
