"""Compare optimisers and aggregation on the Mayo sites' validation slices. The test patient is not read."""

import json
import tempfile
from pathlib import Path
from statistics import fmean

from benchmarks.mayo import TRAINING
from benchmarks.measure import fedct, real_data

VARIANTS = {
    "momentum (default)": "",
    "fedavg": "aggregation.strategy = 'fedavg'",
    "fedavg with proximal_mu 0.01 (FedProx)": "aggregation.strategy = 'fedavg'\ntraining.proximal_mu = 0.01",
    "adam": "aggregation.strategy = 'adam'",
    "momentum, with Adam at the sites": "training.optimiser = 'adam'",
}


def main() -> None:
    sites = [part for name in TRAINING for part in ("--site", real_data() / "mayo" / name)]
    for name, settings in VARIANTS.items():
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "job.toml").write_text(
                f"rounds = 40\npersonalisation.fine_tune_steps = 0\n{settings}"
            )
            run = fedct(
                "simulate",
                "--no-report",
                Path(scratch, "job.toml"),
                *sites,
                "--out",
                Path(scratch, "run"),
                "--json",
            )
        gain = fmean(site["psnr"][-1] - site["input_psnr"] for site in json.loads(run.output)["sites"])
        print(f"{name}: {gain:+.2f} dB", flush=True)


if __name__ == "__main__":
    main()
