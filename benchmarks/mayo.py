"""Jobs on three Mayo patients, simulated and as real processes, scored on a fourth."""

import tempfile
import time
from pathlib import Path

from benchmarks.federation import Federation
from benchmarks.held_out_patient import TEST_PATIENT, score_test_patient
from benchmarks.measure import fedct, hu_of, real_data

TRAINING = ("L096", "L143", "L286")

_LONGER_JOB = """
network = { name = "large", width = 12 }
rounds = 140
personalisation.fine_tune_steps = 0
"""


def score_on_test_patient(model: Path) -> str:
    """Scores the files that `denoise` wrote."""
    with tempfile.TemporaryDirectory() as scratch:
        for folder in sorted((real_data() / "mayo" / TEST_PATIENT).glob("quarter*")):
            fedct("denoise", model, folder, Path(scratch, folder.name), "--json")
        score = score_test_patient(lambda quarter: hu_of(Path(scratch, *quarter.parts[-2:])))
    return f"{score.gain_db:+.3f} dB, soft-tissue mean {score.shift_hu:+.2f} HU from full dose"


def _federate(folder: Path) -> tuple[Path, float]:
    with Federation(folder) as federation:
        for name in TRAINING:
            federation.add_site(name, real_data() / "mayo" / name)
        federation.wait_for_sites()
        began = time.perf_counter()
        federation.finish(job := federation.submit({}))
        seconds = time.perf_counter() - began
        federation.workspace.export(job, folder / "real.safetensors")
    return folder / "real.safetensors", seconds


def _simulate(title: str, job: str, folder: Path) -> Path:
    folder.mkdir()
    (folder / "job.toml").write_text(f'name = "{title}"\n{job}')
    sites = [part for name in TRAINING for part in ("--site", real_data() / "mayo" / name)]
    run = fedct("simulate", folder / "job.toml", "--no-report", *sites, "--out", folder / "run")
    scores = score_on_test_patient(model := folder / "run/model.safetensors")
    print(f"{title}: {run.seconds:.0f} s, {run.cpu_s:.0f} CPU s, {run.peak_mb:.0f} MB, {scores}", flush=True)
    run = fedct("report", model, "--out", folder / "report")
    print(f"{run.output}Report: {run.seconds:.0f} s, {run.peak_mb:.0f} MB", flush=True)
    return model


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        _simulate("The longer job", _LONGER_JOB, Path(scratch, "longer"))
        contenders = _simulate("The default job", "", Path(scratch, "default")), "nlm", "tv"
        test = real_data() / "mayo" / TEST_PATIENT
        print(fedct("compare", test, *contenders, "--out", Path(scratch, "compared")).output, flush=True)
        model, seconds = _federate(Path(scratch))
        print(f"As real processes: {seconds:.0f} s, {score_on_test_patient(model)}")


if __name__ == "__main__":
    main()
