"""Read a data folder."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ldct_core.errors import FedctError
from ldct_core.progress import Progress, silent
from ldct_imaging.archive.energy_matching import EnergyPairs, match_energies
from ldct_imaging.archive.file_discovery import walk
from ldct_imaging.archive.pairs.pairing import Pairing, SeriesPair, SlicePair, find_pairs
from ldct_imaging.archive.pairs.pixel_cache import PixelCache, PixelResults
from ldct_imaging.archive.pairs.series_profile import measure_profiles
from ldct_imaging.archive.selection import Selection
from ldct_imaging.archive.series import Series, build_series
from ldct_imaging.dicom.frames import Frame, Skipped
from ldct_imaging.dicom.header import read_header
from ldct_imaging.dicom.reader import Reader
from ldct_imaging.dual_energy import Mixing
from ldct_imaging.errors import UnusableFileError
from ldct_imaging.sinogram import SUFFIX, catalogue_sinogram


@dataclass(frozen=True)
class Archive:
    root: Path
    series: list[Series]
    pairing: Pairing
    skipped: list[Skipped]
    energies: EnergyPairs
    mixing: Mixing | None

    @property
    def pairs(self) -> list[SeriesPair]:
        return self.pairing.pairs

    @property
    def slice_pairs(self) -> list[SlicePair]:
        return [slices for pair in self.pairs for slices in pair.slices]

    @property
    def usable(self) -> list[Series]:
        return [series for series in self.series if series.trainable]

    @property
    def routine_series(self) -> list[Series]:
        """The series that may serve as clean images by themselves."""
        noisy_series = self.pairing.noisy_series
        return [
            series for series in self.usable if series.label.dose == "full" and series not in noisy_series
        ]

    @property
    def left_out(self) -> list[Skipped]:
        """Skipped files, lone halves of dual-energy scans, and the first file of each refused pair."""
        refused = [
            Skipped(pair.low.frames[0].path, f"its series is not a pair: {pair.reason}")
            for pair in self.pairing.refused_pairs
        ]
        return self.skipped + refused + self.energies.unmatched

    def require_series(self) -> None:
        if not self.series:
            raise nothing_usable(self.root, self.skipped)

    def require_pairs(self) -> None:
        self.require_series()
        if not self.pairs:
            reason = next(iter(self.pairing.unpaired_reasons.values()), "")
            detail = f" One low-dose series has no partner: {reason}." if reason else ""
            raise FedctError(
                f"{self.root} holds no low/full-dose pairs.{detail} 'fedct scan' shows what it holds."
            )


def scan(
    root: str | Path,
    *,
    selection: Selection | None = None,
    pixels: bool = False,
    progress: Progress = silent,
) -> Archive:
    """Catalogue a file or a tree from its headers and a few slices per series. With `pixels`, decode every slice."""
    path = Path(root).resolve()
    frames, skipped = read_headers(path, progress)
    return organise(path, frames, skipped, selection or Selection(), {}, pixels=pixels, progress=progress)


def frames_in(path: str) -> list[Frame] | Skipped:
    return catalogue_sinogram(path) if path.lower().endswith(SUFFIX) else read_header(path)


def read_headers(root: Path, progress: Progress = silent) -> tuple[list[Frame], list[Skipped]]:
    entries = [entry if isinstance(entry, Skipped) else entry[0] for entry in walk(root)]
    frames: list[Frame] = []
    skipped: list[Skipped] = []
    for done, entry in enumerate(entries, 1):
        found = entry if isinstance(entry, Skipped) else frames_in(entry)
        if isinstance(found, Skipped):
            skipped.append(found)
        else:
            frames += found
        progress("Reading headers", done, len(entries))
    return frames, skipped


def organise(
    root: Path,
    frames: list[Frame],
    skipped: Iterable[Skipped],
    selection: Selection,
    pixel_results: PixelResults,
    *,
    pixels: bool = False,
    progress: Progress = silent,
) -> Archive:
    skipped = list(skipped)
    with Reader() as reader:
        if pixels:
            frames = _decodable(frames, reader, skipped, progress)
        series, duplicates = build_series(folder_of(root), frames, selection)
        cache = PixelCache(pixel_results, reader, progress)
        series = _remove_non_hounsfield_series(series, cache, skipped)
        pairing = find_pairs(series, cache)
    energies = match_energies([one for one in series if one.trainable])
    mixing = selection.dual_energy.mixing if selection.dual_energy else None
    return Archive(root, series, pairing, sorted(skipped + duplicates), energies, mixing)


def _remove_non_hounsfield_series(
    all_series: list[Series], cache: PixelCache, skipped: list[Skipped]
) -> list[Series]:
    """Return the series whose values are HU, and append the files of the others to `skipped`.

    The values of an uncompressed file were checked with its header, so only compressed series are sampled.
    """
    compressed = [series for series in all_series if series.frames[0].compressed and series.trainable]
    errors = {series: profile.unit_error for series, profile in measure_profiles(compressed, cache).items()}
    for series, error in errors.items():
        if error:
            skipped += {Skipped(frame.path, error) for frame in series.frames}
    return [series for series in all_series if not errors.get(series)]


def nothing_usable(root: Path, skipped: list[Skipped]) -> FedctError:
    if not skipped:
        return FedctError(f"{root} is empty. Give a folder of DICOM files.")
    reasons = Counter(one.reason for one in skipped).most_common(3)
    listed = "; ".join(f"{count} x {reason}" for reason, count in reasons)
    return FedctError(f"{root} holds no usable CT images. Skipped: {listed}.")


def folder_of(root: Path) -> Path:
    return root if root.is_dir() else root.parent


def _decodable(
    frames: list[Frame], reader: Reader, skipped: list[Skipped], progress: Progress
) -> list[Frame]:
    def attempt(frame: Frame) -> Frame | Skipped:
        try:
            return frame if frame.acquisition.sinogram else reader.read(frame).frame
        except UnusableFileError as error:
            return Skipped(frame.path, str(error))

    good = []
    for done, outcome in enumerate(reader.map(attempt, frames), 1):
        if isinstance(outcome, Skipped):
            skipped.append(outcome)
        else:
            good.append(outcome)
        progress("Decoding", done, len(frames))
    return good
