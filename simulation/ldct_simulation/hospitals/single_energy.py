"""Synthetic hospitals, which differ in scanner, dose, kernel, anatomy, size and kind of data."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch

from ldct_core.atomic_files import write_file
from ldct_core.deterministic import digest
from ldct_imaging.dicom.derived import encode
from ldct_imaging.dicom.synthetic import SyntheticSeries, synthetic_slice
from ldct_imaging.image import Pixels
from ldct_imaging.phantoms import Phantom
from ldct_imaging.phantoms.procedural import ProceduralPatient, Region
from ldct_imaging.physics.noise.texture import Texture
from ldct_imaging.physics.scanners.single_energy import Scanner

Kind = Literal["paired", "routine", "unpaired", "low-only"]

_KINDS: tuple[Kind, ...] = ("paired", "paired", "routine", "paired", "unpaired", "routine", "low-only")
_REGIONS: tuple[tuple[Region, ...], ...] = (
    ("abdomen",),
    ("chest", "abdomen"),
    ("chest",),
    ("head", "abdomen"),
    ("abdomen", "chest"),
)
# Each with its cutoff in cycles a pixel.
_KERNELS = (("STANDARD", 0.29), ("DETAIL", 0.5), ("STANDARD", 0.35), ("SOFT", 0.23), ("BONE", 0.58))
_TUBES = ((100, 62.0), (120, 70.0), (140, 77.0))
_HEAD_EXPOSURE = 10.0
"""Grey and white matter differ by 10 HU, so a head is scanned to a third of the body's noise."""
_FIELD_STEP_MM = 10
_SLICES_AT_ONCE = 16


class Hospital(NamedTuple):
    name: str
    kind: Kind
    scanner: Scanner
    kernel: str
    kvp: int
    thickness_mm: float
    dose: float
    """Of its low-dose scans."""
    patients: Sequence[Phantom]
    slices: int
    """Of each patient."""

    def write(self, folder: Path) -> None:
        write_hospital(self, folder)


def design_hospital(index: int, seed: int = 0, *, matrix: int = 512) -> Hospital:
    """Hospital `index`, from 0, is the same however many others there are."""
    rng = np.random.default_rng([seed, index])
    kernel, cutoff = _KERNELS[index % len(_KERNELS)]
    kvp, effective_kev = _TUBES[rng.integers(len(_TUBES))]
    thickness_mm = float(rng.choice([1.5, 2, 3]))
    texture = Texture(cutoff * rng.uniform(0.93, 1.07), rng.uniform(2, 3.5), rng.uniform(0.2, 0.7))
    photons = 4e5 * rng.uniform(0.6, 1.5)
    regions = _REGIONS[index % len(_REGIONS)]
    patients = [
        ProceduralPatient(regions[number % len(regions)], 1_000_000 * seed + 100 * index + number)
        for number in range(rng.integers(3, 6))
    ]
    return Hospital(
        name=f"hospital-{index + 1:02d}",
        kind=_KINDS[index % len(_KINDS)],
        scanner=Scanner(matrix, effective_kev, photons, texture),
        kernel=kernel,
        kvp=kvp,
        thickness_mm=thickness_mm,
        dose=float(rng.choice([0.2, 0.25, 0.3])),
        patients=patients,
        slices=int(rng.integers(4, 7)),
    )


def write_hospital(hospital: Hospital, folder: Path) -> None:
    """As `PATIENT/low` and `PATIENT/full`. An unpaired hospital has each patient at one of the two."""
    scanner = hospital.scanner
    work = [
        (number, patient, index, z_mm)
        for number, patient in enumerate(hospital.patients)
        for index, z_mm in enumerate(_heights_mm(hospital, patient))
    ]

    def pixel_mm(patient: Phantom) -> float:
        return float(np.ceil(patient.field_mm / _FIELD_STEP_MM)) * _FIELD_STEP_MM / scanner.matrix

    def attenuation(patient: Phantom, z_mm: float) -> Pixels:
        return scanner.attenuation_of(
            patient.maps(z_mm, scanner.matrix, pixel_mm(patient), hospital.thickness_mm)
        )

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for first in range(0, len(work), _SLICES_AT_ONCE):
            numbers, patients, indices, heights = zip(*work[first : first + _SLICES_AT_ONCE], strict=True)
            rngs = [_rng(hospital, patient, index) for patient, index in zip(patients, indices, strict=True)]
            slices = np.array(list(pool.map(attenuation, patients, heights)))
            exposures = [_HEAD_EXPOSURE if patient.body_part == "HEAD" else 1 for patient in patients]
            images = scanner.scan(slices, list(map(pixel_mm, patients)), hospital.dose, rngs, exposures)
            for number, patient, index, z_mm, pair in zip(
                numbers, patients, indices, heights, images, strict=True
            ):
                doses = {
                    "paired": (0, 1),
                    "routine": (1,),
                    "unpaired": (int(number % 3 != 2),),
                    "low-only": (0,),
                }
                for which in doses[hospital.kind]:
                    dose = ("low", "full")[which]
                    series = SyntheticSeries(
                        patient.name,
                        f"{dose} dose",
                        which + 1,
                        pixel_mm(patient),
                        hospital.thickness_mm,
                        hospital.kernel,
                        patient.body_part,
                        hospital.kvp,
                    )
                    content = encode(synthetic_slice(series, index, z_mm, pair[which]))
                    write_file(folder / patient.name / dose / f"{index + 1:03d}.dcm", content, durable=False)


def _heights_mm(hospital: Hospital, patient: Phantom) -> list[float]:
    """Spread over the body; but without any full-dose scan, a site needs slices that adjoin."""
    if hospital.kind != "low-only":
        return patient.heights_mm(hospital.slices)
    return [patient.heights_mm(1)[0] + index * hospital.thickness_mm for index in range(hospital.slices)]


def _rng(hospital: Hospital, patient: Phantom, index: int) -> np.random.Generator:
    return np.random.default_rng(int.from_bytes(digest((hospital.name, patient.name, index))))
