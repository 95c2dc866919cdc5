"""A simulated clinical scanner: material maps in, images in HU at two doses out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from ldct_imaging.image import Pixels
from ldct_imaging.physics.fbp import fbp
from ldct_imaging.physics.geometry import Geometry
from ldct_imaging.physics.materials import attenuation_per_mm, basis_at
from ldct_imaging.physics.noise.exposure import bowtie
from ldct_imaging.physics.noise.photon_counting import measured_at_two_doses, typical_electronic_sigma
from ldct_imaging.physics.noise.texture import Texture
from ldct_imaging.physics.projector import projector_for
from ldct_imaging.physics.reconstruction import LOWEST_HU

_DETECTORS_A_PIXEL = 1.4
_REFERENCE_INTEGRAL = 6.0
_CURRENT_CONTROL = 0.6


class Scanner(NamedTuple):
    """Parallel beams, as scanners rebin their fans to, at the beam's effective energy."""

    matrix: int
    effective_kev: float
    photons: float
    """In each central ray at full dose, for an average abdomen. The tube current follows the patient."""
    texture: Texture

    def scan(
        self,
        attenuation: Pixels,
        pixels_mm: Sequence[float],
        dose: float,
        rngs: Sequence[np.random.Generator],
        exposures: Sequence[float],
    ) -> Pixels:
        """(slices, 2, matrix, matrix) in HU, low dose and then full, from `attenuation_of` each slice.

        `exposures` scales the photons of each slice, for protocols other than the body's.
        """
        # Measured in pixels, one geometry serves slices of every field of view in one batch.
        geometry = Geometry(
            self.matrix, round(self.matrix * 2**0.5 * _DETECTORS_A_PIXEL) + 2, 1 / _DETECTORS_A_PIXEL
        )
        projector = projector_for(geometry, self.matrix, 1.0)
        sizes_mm = np.array(pixels_mm, np.float32).reshape(-1, 1, 1)
        sinograms = projector.project(torch.from_numpy(attenuation * sizes_mm)).numpy()
        measured = []
        for integrals, pixel_mm, rng, exposure in zip(sinograms, pixels_mm, rngs, exposures, strict=True):
            current = np.exp(_CURRENT_CONTROL * (np.quantile(integrals[::8], 0.97) - _REFERENCE_INTEGRAL))
            photons = (
                self.photons
                * exposure
                * current
                * np.exp(-bowtie(geometry.offsets_mm.float().numpy() * pixel_mm))
            )
            sigma = typical_electronic_sigma(geometry.views, geometry.detector_mm * pixel_mm)
            measured.append(measured_at_two_doses(integrals, photons, dose, rng, electronic_sigma=sigma))

        def kernel(frequency: torch.Tensor) -> torch.Tensor:
            return (
                torch.from_numpy(self.texture.transfer(frequency.numpy() * _DETECTORS_A_PIXEL))
                / frequency.sinc() ** 2
            )

        per_mm = fbp(torch.from_numpy(np.array(measured)), projector, kernel).numpy() / sizes_mm[:, None]
        water = attenuation_per_mm("water", self.effective_kev).item()
        return np.asarray(np.maximum(1000 * (per_mm / water - 1), LOWEST_HU), np.float32)

    def attenuation_of(self, maps: Pixels) -> Pixels:
        """Per mm, from (materials, rows, columns)."""
        return np.tensordot(basis_at(self.effective_kev)[:, 0].astype(np.float32), maps, 1)
