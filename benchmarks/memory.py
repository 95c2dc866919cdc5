"""Peak memory and speed of training as an archive of 512 x 512 pairs grows tenfold, twice."""

import json
import tempfile
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.measure import fedct
from ldct_core.atomic_files import write_file
from ldct_imaging.dicom.derived import encode
from ldct_imaging.dicom.synthetic import SyntheticSeries, synthetic_slice
from ldct_server.workspace import Workspace

_SLICES_A_PATIENT = 20


def _add_patients(folder: Path, numbers: range) -> None:
    rng = np.random.default_rng(numbers.start)
    body = np.where(np.hypot(*np.mgrid[-256:256, -256:256]) < 200, 40, -1000).astype(np.float32)
    for number in numbers:
        full = body + 10 * rng.standard_normal(body.shape, np.float32)
        for dose, hu in (("full", full), ("low", full + 20 * rng.standard_normal(body.shape, np.float32))):
            series = SyntheticSeries(f"P{number}", f"{dose} dose", 1, 0.7)
            for index in range(_SLICES_A_PATIENT):
                content = encode(synthetic_slice(series, index, 3 * index, hu))
                write_file(folder / series.patient / dose / f"{index}.dcm", content, durable=False)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        data, had = Path(scratch, "data"), 0
        for patients in (5, 50, 500):
            _add_patients(data, range(had, patients))
            had = patients
            run = fedct(
                "simulate",
                "--no-report",
                "--site",
                data,
                "--rounds",
                10,
                "--local-steps",
                50,
                "--out",
                Path(scratch, str(patients)),
                "--json",
            )
            slices = json.loads(run.output)["sites"][0]["profile"]["slices"]
            with Workspace.of_run(Path(scratch, str(patients))) as workspace:
                jobs = workspace.store.jobs
                round_s = median(row.finished_at - row.started_at for row in jobs.rounds(jobs.all()[0].id))
            files = 2 * patients * _SLICES_A_PATIENT
            print(
                f"{files} files, {slices} training pairs: {run.peak_mb:.0f} MB, {round_s:.2f} s a round",
                flush=True,
            )


if __name__ == "__main__":
    main()
