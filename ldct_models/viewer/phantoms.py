"""Built-in slices to show a model on, where no patient may be shown."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from ldct_imaging.image import Image, Pixels
from ldct_imaging.phantoms.procedural import ProceduralPatient, Region
from ldct_imaging.physics.noise.texture import Texture
from ldct_imaging.physics.presets import SLMD
from ldct_imaging.physics.projector import projector_for
from ldct_imaging.physics.reconstruction import few_views
from ldct_imaging.physics.scanners.dual_energy import FIELD_MM, DualEnergyScanner
from ldct_imaging.physics.scanners.single_energy import Scanner
from ldct_imaging.physics.scanners.sinogram import SinogramScanner
from ldct_models.data.kinds import PAIRED, REFERENCES
from ldct_models.evaluation.validation_set import HeldOut
from ldct_models.inference.restorer import Scan
from ldct_models.tasks import TASKS, TaskName
from ldct_models.viewer.slices import ShownSlice, each_channel

_SEED = 987_654_321_098_765_432
"""No synthetic hospital has this patient."""
_EXPOSURES: dict[Region, float] = {"abdomen": 1, "chest": 1, "head": 8}
_SCANNER = Scanner(384, 66, 4e5, Texture(0.36, 2.7, 0.45))
_SMALL_MATRIX = 256
_THICKNESS_MM = 2.0
_DOSE = 0.25


@cache
def phantom_slices(task: TaskName, views: int | None = None) -> list[ShownSlice]:
    patients = [ProceduralPatient(region, _SEED) for region in _EXPOSURES]
    pairs: Iterable[tuple[Scan, Pixels]]
    if task == "dual-energy-sinogram":
        slices = [(patient, 0.0) for patient in patients[:2]]
        sinograms = SinogramScanner().scan(slices, np.random.default_rng(0))
        pairs = [
            (Scan(one.integrals, sinogram=one), one.reference)
            for one in sinograms
            if one.reference is not None
        ]
    elif views:
        scans = _single_energy(patients, _SCANNER._replace(matrix=_SMALL_MATRIX))
        made = [few_views(Image(full, np.zeros(full.shape, bool)), views) for full in scans[:, 1, 0]]
        pairs = [(Scan(streaked.hu[None]), whole.hu[None]) for _, streaked, whole in made]
    else:
        scans = _single_energy(patients, _SCANNER) if task == "hu-image" else _dual_energy(patients[:2])
        pairs = [(Scan(low), full) for low, full in scans]
    shown = []
    for patient, (scan, reference) in zip(patients, pairs, strict=False):
        low, full = (scan.pictures(task, planes)[None] for planes in (scan.planes, reference))
        held = HeldOut(low, full, np.ones_like(low[:, :1], bool))
        shown += each_channel(
            patient.region.capitalize(), TASKS[task].pictured, held, REFERENCES[PAIRED[task]], scan
        )
    projector_for.cache_clear()  # it is large, and a coordinator has no other use for it
    return shown


def _single_energy(patients: list[ProceduralPatient], scanner: Scanner) -> Pixels:
    """(patients, 2 doses, 1, rows, columns)."""
    sizes_mm = [patient.field_mm / scanner.matrix for patient in patients]
    attenuation = [
        scanner.attenuation_of(patient.maps(0, scanner.matrix, pixel_mm, _THICKNESS_MM))
        for patient, pixel_mm in zip(patients, sizes_mm, strict=True)
    ]
    rngs = np.random.default_rng(0).spawn(len(patients))
    return scanner.scan(np.array(attenuation), sizes_mm, _DOSE, rngs, list(_EXPOSURES.values()))[:, :, None]


def _dual_energy(patients: list[ProceduralPatient]) -> Pixels:
    """(patients, 2 doses, 2 materials, rows, columns)."""
    scanner = DualEnergyScanner(_SMALL_MATRIX, SLMD.photons)
    maps = np.array(
        [patient.maps(0, _SMALL_MATRIX, FIELD_MM / _SMALL_MATRIX, _THICKNESS_MM) for patient in patients]
    )
    scans = scanner.scan(maps, np.random.default_rng(0))
    return np.array(
        [[scanner.mixing.materials(energies) for energies in doses] for doses in scans], np.float32
    )
