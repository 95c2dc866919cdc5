"""The header pass and a rescan of 50,000 files, against a plain pydicom loop, and how `scan` scales."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
import pydicom

from benchmarks.measure import fedct, real_data
from ldct_client.data.catalogue import update_catalogue
from ldct_client.data.catalogue_summary import summarise
from ldct_client.data.patient_splits import extend_splits
from ldct_client.home import SiteHome
from ldct_client.settings import SiteSettings
from ldct_imaging.archive.scan import scan
from ldct_imaging.archive.selection import Selection
from ldct_imaging.dicom.derived import encode
from ldct_imaging.dicom.synthetic import SyntheticSeries, synthetic_slice

_SLICES_A_SERIES = 200
_TEMPLATES = (
    "mayo/L096/full_3mm_sharp",
    "routine/siemens-chest",
    "routine/toshiba-abdomen",
    "formats/tilted-head",
)
_LAYOUTS = ("labelled", "unlabelled", "one patient ID")
_MARK = b"99999999"


def write_archive(folder: Path, files: int) -> None:
    """Real headers of four scanners, with new patients, UIDs and positions, over 64 x 64 pixels."""
    templates = []
    for name in _TEMPLATES:
        dataset = pydicom.dcmread(
            min(path for path in (real_data() / name).iterdir() if path.name != "LICENSE")
        )
        dataset.Rows = dataset.Columns = 64
        dataset.PixelData = np.zeros((64, 64), "<i2").tobytes()
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
        dataset.PatientID, dataset.SeriesInstanceUID = "P99999999", pydicom.uid.UID("2.25.199999999")
        dataset.SOPInstanceUID = pydicom.uid.UID("2.25.199999999.18888")
        dataset.ImagePositionPatient = ["0", "0", "18888"]
        templates.append(encode(dataset))
    for index in range(files):
        series, number = divmod(index, _SLICES_A_SERIES)
        content = (
            templates[series % len(templates)]
            .replace(_MARK, b"%08d" % series)
            .replace(b"18888", b"1%04d" % number)
        )
        path = folder / f"patient {series}" / f"{number}.dcm"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def _plain_loop(folder: Path) -> None:
    for parent, _, names in os.walk(folder):
        for name in names:
            pydicom.dcmread(os.path.join(parent, name), stop_before_pixels=True)


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _one_repeat(data: Path, folder: Path, files: int) -> dict[str, float]:
    settings = SiteSettings(data=data)
    home = SiteHome.create(folder, settings)

    def catalogue() -> None:
        assert sum(len(series.frames) for series in update_catalogue(home, settings).archive.series) == files

    return {
        "plain pydicom loop": _seconds(lambda: _plain_loop(data)),
        "first pass": _seconds(catalogue),
        "rescan": _seconds(catalogue),
        "first pass, as the command 'scan DIR'": fedct("scan", data, "--json").seconds,
        "rescan, as the command 'scan --home'": fedct("scan", "--home", folder, "--json").seconds,
    }


def write_lone_series(directory: Path, series_count: int, layout: str) -> None:
    """Write series of three slices with equal geometry, in which no two show the same anatomy.

    Every second one is noisier. `layout` is one of `_LAYOUTS`.
    """
    rng = np.random.default_rng(0)
    for series_number in range(series_count):
        dose, sigma_hu = ("low", 30) if series_number % 2 else ("full", 10)
        patient = "Anonymous" if layout == "one patient ID" else f"P{series_number}"
        description = "" if layout == "unlabelled" else f"{dose} dose"
        series = SyntheticSeries(patient, description, series_number, 0.7)
        anatomy_hu = np.kron(rng.uniform(-200, 400, (4, 4)), np.ones((16, 16)))
        series_directory = directory / f"SE{series_number}"
        series_directory.mkdir(parents=True)
        for index in range(3):
            hu = rng.normal(anatomy_hu, sigma_hu).astype(np.float32)
            (series_directory / f"{index}.dcm").write_bytes(
                encode(synthetic_slice(series, index, 3 * index, hu))
            )


def _time_scan(directory: Path, series_count: int) -> float:
    start_time = time.process_time()
    archive = scan(directory)
    summarise(archive, extend_splits(archive, {}), Selection())
    duration_s = time.process_time() - start_time
    assert len(archive.series) == series_count
    assert not archive.pairs
    return duration_s


def _print_scaling(series_count: int) -> None:
    """Each scan runs in a new process, timed without its start-up. The sizes alternate, so that load affects both."""
    counts = (series_count, 10 * series_count)
    for layout in _LAYOUTS:
        with tempfile.TemporaryDirectory() as root, ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            directories = [Path(root, f"archive{count}") for count in counts]
            for directory, count in zip(directories, counts, strict=True):
                write_lone_series(directory, count, layout)
            durations_s = [list(pool.map(_time_scan, directories, counts)) for _ in range(3)]
        small_s, large_s = np.median(durations_s, axis=0)
        print(
            f"{series_count} and {10 * series_count} lone series, {layout}: {small_s:.2f} and {large_s:.2f} CPU s, "
            f"{large_s / small_s:.1f} times as long (target: at most 12)",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--series", type=int, default=300, help="The smaller count of lone series.")
    parser.add_argument("--scaling-only", action="store_true")
    arguments = parser.parse_args()
    _print_scaling(arguments.series)
    if not arguments.scaling_only:
        _print_speed(arguments.files)


def _print_speed(files: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve()
        write_archive(root / "data", files)
        repeats = [_one_repeat(root / "data", root / f"home {repeat}", files) for repeat in range(3)]
    for name in repeats[0]:
        ratios = [repeat["plain pydicom loop"] / repeat[name] for repeat in repeats]
        seconds = median(repeat[name] for repeat in repeats)
        print(f"{name}: {seconds:.2f} s, {median(ratios):.1f}x ({min(ratios):.1f} to {max(ratios):.1f})")


if __name__ == "__main__":
    main()
