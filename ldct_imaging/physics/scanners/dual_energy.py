"""A simulated photon-counting scanner with two energy bins: material maps in, images in HU out."""

from typing import NamedTuple

import numpy as np
import torch

from ldct_imaging.dual_energy import Mixing
from ldct_imaging.image import Pixels, circle
from ldct_imaging.physics.fbp import fbp
from ldct_imaging.physics.presets import SLMD
from ldct_imaging.physics.projector import projector_for
from ldct_imaging.physics.spectral import Spectrum, mixing_matrix, scan_spectral

FIELD_MM = 440.0

_REFERENCE_EXPOSURE = 1000


class DualEnergyScanner(NamedTuple):
    """SLMD-Net's tube, bins and fan. Below a matrix of 512 it has as many fewer views and detectors."""

    matrix: int
    photons: float

    @property
    def mixing(self) -> Mixing:
        bins = SLMD.bins()
        bone, soft_tissue = (
            (1000 * (mixing_matrix(bins) / _water_per_mm(bins)[:, None] - 1)).T.round(1).tolist()
        )
        return Mixing(bone_hu=bone, soft_tissue_hu=soft_tissue)

    def scan(self, maps: Pixels, rng: np.random.Generator) -> Pixels:
        """(slices, doses, energies, matrix, matrix), from (slices, materials, matrix, matrix) over `FIELD_MM`.

        The second dose is a reference with a thousand times the photons.
        """
        geometry, bins = SLMD.geometry_for(self.matrix, 4), SLMD.bins()
        projector = projector_for(geometry, self.matrix, FIELD_MM / self.matrix)
        sinograms = [
            scan_spectral(torch.from_numpy(maps), projector, bins, photons=exposure * self.photons, rng=rng)
            for exposure in (1, _REFERENCE_EXPOSURE)
        ]
        per_mm = fbp(torch.stack(sinograms, 1), projector).numpy()
        inside = circle(per_mm.shape[-2:], self.matrix / 2)
        return np.asarray(1000 * (per_mm * inside / _water_per_mm(bins)[:, None, None] - 1), np.float32)


def _water_per_mm(bins: list[Spectrum]) -> Pixels:
    return np.array([spectrum.effective_attenuation("water") for spectrum in bins], np.float32)
