"""Synthetic hospitals with dual-energy scanners: a few labelled patients, and more without a reference."""

from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ldct_core.atomic_files import write_file
from ldct_core.deterministic import digest
from ldct_core.settings import write_toml
from ldct_imaging.dicom.derived import encode
from ldct_imaging.dicom.synthetic import SyntheticSeries, synthetic_slice
from ldct_imaging.dual_energy import DualEnergy
from ldct_imaging.phantoms.procedural import ProceduralPatient, Region
from ldct_imaging.physics.presets import SLMD
from ldct_imaging.physics.scanners.dual_energy import FIELD_MM, DualEnergyScanner

SETTINGS_FILE = "site.toml"

_SCANS = "scans"
_REGIONS: tuple[Region, ...] = ("chest", "abdomen")
_EXPOSURES = (1, 1 / 2, 1 / 3)
_THICKNESS_MM = 3.0
_DOSES, _ENERGIES = ("low", "full"), ("low", "high")


class SpectralHospital(NamedTuple):
    name: str
    scanner: DualEnergyScanner
    labelled: tuple[ProceduralPatient, ...]
    unlabelled: tuple[ProceduralPatient, ...]
    slices: int
    """Of each patient."""

    def write(self, folder: Path) -> None:
        """As `scans/PATIENT/DOSE/ENERGY`, beside the site's settings."""
        matrix, patients = self.scanner.matrix, (*self.labelled, *self.unlabelled)
        pixel_mm = FIELD_MM / matrix
        work = [
            (one, index, z_mm) for one in patients for index, z_mm in enumerate(one.heights_mm(self.slices))
        ]
        maps = np.array([patient.maps(z_mm, matrix, pixel_mm, _THICKNESS_MM) for patient, _, z_mm in work])
        scans = self.scanner.scan(maps, np.random.default_rng(int.from_bytes(digest(repr(self)))))
        for (patient, index, z_mm), images in zip(work, scans, strict=True):
            for dose, energy in product(range(1 + (patient in self.labelled)), range(2)):
                names = f"{_DOSES[dose]} dose", f"{_ENERGIES[energy]} energy"
                series = SyntheticSeries(
                    patient.name,
                    ", ".join(names),
                    1 + 2 * dose + energy,
                    pixel_mm,
                    _THICKNESS_MM,
                    body_part=patient.body_part,
                    kvp=round(SLMD.kvp),
                )
                path = (folder / _SCANS).joinpath(
                    patient.name, *(name.replace(" ", "-") for name in names), f"{index + 1:03d}.dcm"
                )
                write_file(
                    path, encode(synthetic_slice(series, index, z_mm, images[dose, energy])), durable=False
                )
        declared = DualEnergy(
            low_energy="*low energy", high_energy="*high energy", **dict(self.scanner.mixing)
        )
        write_toml(
            folder / SETTINGS_FILE, {"name": self.name, "data": _SCANS, "dual_energy": declared.model_dump()}
        )


def design_spectral_hospital(index: int, seed: int = 0, *, matrix: int = 256) -> SpectralHospital:
    patients = [
        ProceduralPatient(_REGIONS[number % 2], 1_000_000 * seed + 100 * index + number)
        for number in range(7)
    ]
    scanner = DualEnergyScanner(matrix, SLMD.photons * _EXPOSURES[index % len(_EXPOSURES)])
    return SpectralHospital(f"hospital-{index + 1:02d}", scanner, tuple(patients[:3]), tuple(patients[3:]), 3)
