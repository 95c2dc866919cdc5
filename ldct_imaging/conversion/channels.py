"""Write a derived series for each of a result's channels, in a folder of its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ldct_core.atomic_files import write_file
from ldct_core.progress import Progress
from ldct_imaging.archive.scan import folder_of
from ldct_imaging.conversion.convert import Conversion, is_written, mirrored, remove_leftovers
from ldct_imaging.dicom.derived import Derivation
from ldct_imaging.dicom.frames import Frame, Skipped
from ldct_imaging.dicom.reader import Reader


def by_channel(derivation: Derivation, output: Path, channels: Sequence[str]) -> dict[Path, Derivation]:
    """One channel needs no folder of its own."""
    if len(channels) == 1:
        return {output: derivation}
    return {
        output / channel.replace(" ", "-"): replace(
            derivation, settings=f"{channel}, {derivation.settings}", label=f"FedCT {channel}, research use"
        )
        for channel in channels
    }


def write_channels(
    conversion: Conversion,
    source: Path,
    frames: Sequence[Frame],
    derivations: Mapping[Path, Derivation],
    make: Callable[[Frame], list[bytes] | Skipped],
    reader: Reader,
    progress: Progress,
) -> Conversion:
    """`make` gives a frame's file for each of `derivations`."""

    def targets(frame: Frame) -> list[tuple[Path, Derivation]]:
        return [(mirrored(frame, folder_of(source), folder), one) for folder, one in derivations.items()]

    def work(frame: Frame) -> Skipped | None:
        if isinstance(files := make(frame), Skipped):
            return files
        for (target, _), content in zip(targets(frame), files, strict=True):
            write_file(target, content, durable=False)
        return None

    # A list, so that every target is checked before anything is written.
    pending = [frame for frame in frames if not all([is_written(frame, *one) for one in targets(frame)])]  # noqa: C419
    conversion.already_done = len(frames) - len(pending)
    remove_leftovers(target for frame in pending for target, _ in targets(frame))
    for done, failure in enumerate(reader.map(work, pending), 1):
        conversion.record([failure])
        progress("Writing slices", done, len(pending))
    conversion.require_some(source)
    return conversion
