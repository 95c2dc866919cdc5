"""The default job on TCIA's LDCT-and-Projection-data: three sites, and one held-out patient.

To try a recipe, hold out a validation patient with `--held-out`. The test patient is then left out of the data.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pydicom
from numpy.typing import NDArray

from benchmarks.measure import fedct, hu_of, real_data
from ldct_models.report.schema import FIGURES_FILE, Verdict

TEST_PATIENT = "L145"

_WINDOW_HU = (-160, 240)
_MAX_DURATION_S = 360
_MIN_GAIN_DB = 3.5


def compute_psnr_db(image_hu: NDArray[np.float64], reference_hu: NDArray[np.float64]) -> float:
    """Return the PSNR of the whole image in the soft-tissue window, with none of the product's own scoring."""
    error = image_hu.clip(*_WINDOW_HU) - reference_hu.clip(*_WINDOW_HU)
    return float(10 * np.log10((_WINDOW_HU[1] - _WINDOW_HU[0]) ** 2 / np.mean(np.square(error))))


def index_files_by_z(directory: Path) -> dict[float, Path]:
    return {
        float(pydicom.dcmread(path, stop_before_pixels=True).ImagePositionPatient[2]): path
        for path in directory.rglob("*.dcm")
    }


def score_patient(
    model_path: Path, patient_directory: Path, output_directory: Path
) -> tuple[int, float, float]:
    """Denoise the low-dose series in `patient_directory`, and score the files written to `output_directory`.

    Returns the slice count, and the mean PSNR in dB of the input and of the output.
    """
    low_directory = patient_directory / "Low Dose Images"
    fedct("denoise", model_path, low_directory, output_directory, "--json")
    full_paths = index_files_by_z(patient_directory / "Full Dose Images")
    input_paths = index_files_by_z(low_directory)
    output_paths = index_files_by_z(output_directory)
    if not full_paths or not full_paths.keys() == input_paths.keys() == output_paths.keys():
        raise SystemExit(
            f"The full-dose, low-dose and denoised slices of {patient_directory} differ in their z."
        )
    input_db, output_db = (
        float(
            np.mean([compute_psnr_db(hu_of(paths[z_mm]), hu_of(path)) for z_mm, path in full_paths.items()])
        )
        for paths in (input_paths, output_paths)
    )
    return len(full_paths), input_db, output_db


def read_report_verdict(run_directory: Path) -> str:
    (report_path,) = run_directory.rglob(FIGURES_FILE)
    verdict = Verdict.model_validate_json(report_path.read_bytes())
    return f"{'passed' if verdict.passed else 'FAILED'}. {verdict.in_words}"


def link_without_test_patient(source_directory: Path, data_directory: Path) -> Path:
    data_directory.mkdir()
    for patient_directory in source_directory.glob("*/"):
        if patient_directory.name != TEST_PATIENT:
            (data_directory / patient_directory.name).symlink_to(patient_directory.resolve())
    return data_directory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--held-out", default=TEST_PATIENT, metavar="PATIENT", help="The patient to score.")
    parser.add_argument("options", nargs="*", help="After '--': a job file or options for 'fedct simulate'.")
    arguments = parser.parse_args()
    patient = arguments.held_out
    if patient == TEST_PATIENT and arguments.options:
        parser.error(f"{TEST_PATIENT} is scored with default settings only; give --held-out to try others")
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        data_directory = real_data() / "tcia"
        if patient != TEST_PATIENT:
            data_directory = link_without_test_patient(data_directory, root / "tcia")
        split_options = ("--split", data_directory, "--sites", 3, "--test-patient", patient)
        run = fedct("simulate", *arguments.options, *split_options, "--out", root / "run")
        print(run.output)
        print(
            f"Job: {run.seconds:.0f} s (target: at most {_MAX_DURATION_S}), {run.cpu_s:.0f} CPU s, {run.peak_mb:.0f} MB"
        )
        print(f"Report: {read_report_verdict(root / 'run')}", flush=True)
        slice_count, input_db, output_db = score_patient(
            root / "run/model.safetensors", data_directory / patient, root / "denoised"
        )
    print(
        f"{patient}, {slice_count} slices: {input_db:.2f} to {output_db:.2f} dB, "
        f"{output_db - input_db:+.2f} dB (target on {TEST_PATIENT}: at least {_MIN_GAIN_DB})"
    )


if __name__ == "__main__":
    main()
