"""What differential privacy costs, by the number of patients, on synthetic hospitals."""

import json
import tempfile
from pathlib import Path

from benchmarks.measure import fedct
from ldct_imaging.phantoms.procedural import ProceduralPatient
from ldct_simulation.hospitals.registry import cached_folder
from ldct_simulation.hospitals.single_energy import design_hospital

TEST_SEED = 7_000_000
_PATIENTS = (12, 60, 300)
_JOB = "rounds = 50\nlocal_steps = 10\npersonalisation.fine_tune_steps = 0\n"


def hospital(first_seed: int, patients: int) -> Path:
    """One paired abdominal slice of each patient."""
    people = [ProceduralPatient("abdomen", first_seed + number) for number in range(patients)]
    return cached_folder(design_hospital(0, matrix=256)._replace(patients=people, slices=1))


def gain(job: str, patients: int, scored_on: Path) -> str:
    sites = [part for site in range(3) for part in ("--site", hospital(5_000_000 + 10_000 * site, patients))]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "job.toml").write_text(job)
        run = fedct(
            "simulate", "--no-report", Path(scratch, "job.toml"), *sites, "--out", Path(scratch, "run")
        )
        scores = json.loads(
            fedct("evaluate", Path(scratch, "run/model.safetensors"), scored_on, "--json").output
        )
    return f"{scores['output']['psnr'] - scores['input']['psnr']:+.2f} dB in {run.seconds:.0f} s"


def main() -> None:
    test = hospital(TEST_SEED, 20)
    for patients in _PATIENTS:
        for epsilon in (None, 8, 2):
            job = (
                _JOB
                + "training = { spot_weight = 0, augment = false }\n"
                + (f"protection.privacy.epsilon = {epsilon}" if epsilon else "")
            )
            print(f"{patients} patients a site, epsilon {epsilon}: {gain(job, patients, test)}", flush=True)


if __name__ == "__main__":
    main()
