"""Run the `fedct` command as a user would, and find the real scans."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydicom
from numpy.typing import NDArray

FEDCT = str(Path(sys.executable).with_name("fedct"))

PLAIN: dict[str, object] = {"local_steps": 25, "training": {"spot_weight": 0, "augment": False}}
"""For comparing methods and protections: short rounds, with nothing pasted or varied."""


class Measured(NamedTuple):
    seconds: float
    peak_mb: float
    output: str
    cpu_s: float


def fedct(*arguments: object) -> Measured:
    command = [sys.executable, str(Path(__file__).with_name("usage.py")), FEDCT, *map(str, arguments)]
    run = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if run.returncode:
        raise SystemExit(f"fedct {arguments[0]} failed.")
    output, _, usage = run.stdout.rpartition("\n")
    seconds, cpu_s, peak_mb = map(float, usage.split())
    return Measured(seconds, peak_mb, output, cpu_s)


def real_data() -> Path:
    if not (folder := os.environ.get("FEDCT_TEST_DATA")):
        raise SystemExit(
            "Set FEDCT_TEST_DATA to the folder of real scans; docs/development.md has its layout."
        )
    return Path(folder)


def hu_of(path: Path) -> NDArray[np.float64]:
    """By pydicom alone, so that a fault in the product's own reading cannot hide."""
    dataset = pydicom.dcmread(path)
    return np.asarray(dataset.pixel_array * float(dataset.RescaleSlope) + float(dataset.RescaleIntercept))


def quarter_dose_partner(full: Path) -> Path:
    return full.parents[1] / full.parent.name.replace("full", "quarter") / full.name.replace("FD", "QD")
