"""Turn a tree of CT files into a tree of derived ones, a few slices at a time."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from pydicom import dcmread

from ldct_core.atomic_files import PARTIAL_SUFFIX, write_file
from ldct_core.errors import FedctError
from ldct_core.progress import Progress, silent
from ldct_imaging.archive.scan import folder_of, nothing_usable, read_headers
from ldct_imaging.archive.selection import Selection
from ldct_imaging.archive.series import Series, build_series
from ldct_imaging.dicom.derived import Derivation, PixelWriter, derive_image, write_hu
from ldct_imaging.dicom.element_parser import TRANSFER_SYNTAX, read_elements, text
from ldct_imaging.dicom.frames import DENOISE, SPARSE_VIEW, Frame, Skipped
from ldct_imaging.dicom.header import reason_for
from ldct_imaging.dicom.hounsfield import NotHounsfieldError
from ldct_imaging.dicom.pixels import Source
from ldct_imaging.dicom.reader import Reader
from ldct_imaging.dicom.values import get_tags, name_based_uid, parse_numbers
from ldct_imaging.errors import UnusableFileError
from ldct_imaging.image import Pixels

_SERIES_UID, _POSITION = get_tags("SeriesInstanceUID ImagePositionPatient")
_RESUME_TAGS = frozenset((_SERIES_UID, _POSITION, TRANSFER_SYNTAX))


@dataclass
class Conversion:
    series: list[Series]
    skipped: list[Skipped]
    written: int = 0
    already_done: int = 0
    """Slices that an earlier, interrupted run had written."""
    failed: int = 0
    """CT slices that could not be decoded or written; each is also among `skipped`."""
    warnings: list[str] = field(default_factory=list)

    def record(self, outcomes: list[Skipped | None]) -> None:
        """None stands for a slice that was written."""
        failures = [outcome for outcome in outcomes if outcome]
        self.skipped += failures
        self.failed += len(failures)
        self.written += len(outcomes) - len(failures)

    def keep_only(self, wanted: Callable[[Series], object], otherwise: str) -> None:
        """Name the slices of the other series as skipped."""
        others = [series for series in self.series if not wanted(series)]
        self.skipped += [Skipped(frame.path, otherwise) for series in others for frame in series.frames]
        self.series = [series for series in self.series if wanted(series)]

    def require_some(self, source: Path) -> None:
        if not self.written + self.already_done:
            raise nothing_usable(source, self.skipped)


def convert(
    source: Path,
    output: Path,
    derivation: Derivation,
    transform: Callable[[Series, list[Source]], list[Pixels]],
    *,
    workers: int | None = None,
    pixels_at_once: int = 0,
    surveyed: Conversion | None = None,
    progress: Progress = silent,
) -> Conversion:
    """Mirror `source` under `output`.

    `transform` is called from up to `workers` threads, with one slice of a series or as many as make
    `pixels_at_once`.
    """
    source, output = source.resolve(), output.resolve()
    conversion = surveyed or survey(source, output, derivation, Selection(), progress)
    conversion.keep_only(
        lambda series: not series.acquisition.sinogram, "a sinogram, and this takes CT images"
    )
    root = folder_of(source)
    targets = {
        frame: mirrored(frame, root, output) for series in conversion.series for frame in series.frames
    }
    pending = {frame for frame, target in targets.items() if not is_written(frame, target, derivation)}
    conversion.already_done = len(targets) - len(pending)
    remove_leftovers(targets[frame] for frame in pending)

    with Reader(workers=workers) as reader:

        @cache
        def find_value_error(series: Series) -> str:
            """A slice of air or bone may not show that its series is not in HU, so the middle one decides too."""
            try:
                reader.read(series.frames[len(series.frames) // 2])
            except UnusableFileError as error:
                return str(error) if isinstance(error, NotHounsfieldError) else ""
            return ""

        def work(batch: tuple[Series, list[Frame]]) -> list[Skipped | None]:
            series, frames = batch
            if len(series.frames) > 1 and (reason := find_value_error(series)):
                return [Skipped(frame.path, reason) for frame in frames]
            sources = []
            outcomes: list[Skipped | None] = []
            for frame in frames:
                with _noting(frame, outcomes):
                    sources.append(reader.read(frame))
            try:
                results = transform(series, sources) if sources else []
            except UnusableFileError as error:
                return outcomes + [Skipped(source.frame.path, str(error)) for source in sources]
            for source, hu in zip(sources, results, strict=True):
                with _noting(source.frame, outcomes):
                    write_file(targets[source.frame], encode_derived(source, hu, derivation), durable=False)
                    outcomes.append(None)
            return outcomes

        for outcomes in reader.map(work, _batches(conversion.series, pending, pixels_at_once)):
            conversion.record(outcomes)
            progress("Writing slices", conversion.written + conversion.failed, len(pending))
    conversion.require_some(source)
    return conversion


@contextmanager
def _noting(frame: Frame, outcomes: list[Skipped | None]) -> Iterator[None]:
    try:
        yield
    except UnusableFileError as error:
        outcomes.append(Skipped(frame.path, str(error)))


def _batches(
    all_series: list[Series], pending: set[Frame], pixels: int
) -> Iterator[tuple[Series, list[Frame]]]:
    for series in all_series:
        frames = [frame for frame in series.frames if frame in pending]
        step = max(1, pixels // (series.acquisition.rows * series.acquisition.columns))
        for first in range(0, len(frames), step):
            yield series, frames[first : first + step]


def encode_derived(
    source: Source, values: Pixels, derivation: Derivation, write_pixels: PixelWriter = write_hu
) -> bytes:
    try:
        return derive_image(source, values, derivation, write_pixels).encode_file()
    except Exception as error:  # pydicom reads values that it cannot write
        raise UnusableFileError(reason_for(error, "its header cannot be copied")) from error


def survey(
    source: Path, output: Path, derivation: Derivation, selection: Selection, progress: Progress
) -> Conversion:
    if output.exists() and not output.is_dir():
        raise FedctError(f"{output} is a file. Give a folder for the output.")
    if output == source:
        raise FedctError(f"{output} is also the input, which is never overwritten. Give another folder.")
    frames, skipped = read_headers(source, progress)
    if output.is_relative_to(source):
        inside = f"{output}{os.sep}"
        frames = [
            frame for frame in frames if not (frame.path.startswith(inside) and frame.acquisition.derived_by)
        ]
    # Lowering the dose of a denoised or a sparse-view image would hide what it is.
    barred = {derivation.step, DENOISE} | (set() if derivation.step == DENOISE else {SPARSE_VIEW})
    repeated = {frame.path: step for frame in frames if (step := frame.acquisition.derived_by) in barred}
    skipped += [Skipped(path, f"already the result of 'fedct {step}'") for path, step in repeated.items()]
    fresh = (frame for frame in frames if frame.path not in repeated)
    series, duplicates = build_series(folder_of(source), fresh, selection)
    skipped = sorted(skipped + duplicates)
    if not series:
        raise nothing_usable(source, skipped)
    _qualify_shared_uids(series, folder_of(source))
    return Conversion(series, skipped)


def _qualify_shared_uids(all_series: list[Series], root: Path) -> None:
    """Add a qualifier to the series of `all_series` that share a UID with an unrelated one under `root`.

    Their derived series would otherwise merge in a PACS. The passes of one series stay together.
    """
    series_by_uid: dict[tuple[str, ...], dict[str, list[Series]]] = defaultdict(lambda: defaultdict(list))
    for series in all_series:
        acquisition = series.acquisition
        directory = Path(series.frames[0].path).parent.relative_to(root).as_posix()
        identity = (
            acquisition.patient_id,
            acquisition.patient_name,
            acquisition.study_uid,
            acquisition.kernel,
            directory,
        )
        series_by_uid[acquisition.series_uid, *acquisition.series_qualifiers][ascii(identity)].append(series)
    for series_by_identity in series_by_uid.values():
        if len(series_by_identity) == 1:
            continue
        for identity_text, related_series in series_by_identity.items():
            qualifier = str(name_based_uid(identity_text))
            for series in related_series:
                series.frames = [_add_qualifier(frame, qualifier) for frame in series.frames]


def _add_qualifier(frame: Frame, qualifier: str) -> Frame:
    qualifiers = (*frame.acquisition.series_qualifiers, qualifier)
    return frame._replace(acquisition=frame.acquisition._replace(series_qualifiers=qualifiers))


def mirrored(frame: Frame, root: Path, output: Path) -> Path:
    target = output / Path(frame.path).relative_to(root)
    if frame.acquisition.sinogram:
        return target.with_name(f"{target.name}.dcm")
    return target / f"{frame.number:04d}.dcm" if frame.number else target


def remove_leftovers(targets: Iterable[Path]) -> None:
    """Of the writes that an earlier run was killed in."""
    for folder in {target.parent for target in targets}:
        for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
            leftover.unlink()


def is_written(frame: Frame, output_path: Path, derivation: Derivation) -> bool:
    """Return whether `output_path` holds the current result of `derivation` for `frame`.

    Raises `FedctError` if it holds anything that must not be replaced.
    """
    try:
        status = output_path.stat()
    except FileNotFoundError, NotADirectoryError:
        return False
    if status.st_size == 0:  # what a power cut leaves of a file just written
        return False
    try:
        with output_path.open("rb", buffering=0) as file:
            values = read_elements(file, status.st_size, _RESUME_TAGS).values
        series_uid = text(values.get(_SERIES_UID, b""))
        position_mm = parse_numbers("ImagePositionPatient", text(values.get(_POSITION, b"")), 3)
    except UnusableFileError, OSError:
        raise foreign_file(output_path) from None
    *less_qualified_uids, expected_uid = derivation.get_series_uids(frame)
    if series_uid == expected_uid:
        is_same_slice = bool(frame.acquisition.sinogram) or tuple(position_mm) == frame.position_mm
        return is_same_slice and status.st_mtime >= os.stat(frame.path).st_mtime
    # It was written before the source's UID was known to be shared, so it may be another patient's.
    if series_uid in less_qualified_uids:
        patient_id = dcmread(output_path, stop_before_pixels=True).get("PatientID") or ""
        if str(patient_id).strip() == frame.acquisition.patient_id:
            return False
    raise foreign_file(output_path)


def foreign_file(target: Path) -> FedctError:
    return FedctError(
        f"{target} exists and did not come from this input with these settings. "
        "Nothing was written; choose another output folder."
    )
