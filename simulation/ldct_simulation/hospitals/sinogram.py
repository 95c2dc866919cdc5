"""Synthetic hospitals that keep dual-energy sinograms."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ldct_core.atomic_files import write_file
from ldct_core.deterministic import digest
from ldct_imaging.phantoms import Phantom
from ldct_imaging.phantoms.procedural import ProceduralPatient
from ldct_imaging.physics.scanners.sinogram import SinogramScanner
from ldct_imaging.sinogram import SUFFIX

_PATIENTS = 4
_SLICES_AT_ONCE = 16


class SinogramHospital(NamedTuple):
    name: str
    scanner: SinogramScanner
    patients: Sequence[Phantom]
    slices: int
    """Of each patient."""

    def write(self, folder: Path) -> None:
        rng = np.random.default_rng(int.from_bytes(digest((self.name, [one.name for one in self.patients]))))
        work = [(patient, z_mm) for patient in self.patients for z_mm in patient.heights_mm(self.slices)]
        for first in range(0, len(work), _SLICES_AT_ONCE):
            for number, one in enumerate(
                self.scanner.scan(work[first : first + _SLICES_AT_ONCE], rng), first + 1
            ):
                write_file(folder / one.header.patient / f"{number:03d}{SUFFIX}", one.encode(), durable=False)


def design_sinogram_hospital(index: int, seed: int = 0) -> SinogramHospital:
    patients = [
        ProceduralPatient("abdomen" if number % 2 else "chest", 1_000_000 * seed + 100 * index + number)
        for number in range(_PATIENTS)
    ]
    return SinogramHospital(f"hospital-{index + 1:02d}", SinogramScanner(), patients, 4)
