"""SDN-GMM's photon-counting scanner: phantoms in, dual-energy sinograms out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from ldct_imaging.phantoms import Phantom
from ldct_imaging.physics.presets import SDN_GMM
from ldct_imaging.physics.projector import projector_for
from ldct_imaging.physics.spectral import scan_spectral
from ldct_imaging.sinogram import Sinogram, SinogramHeader

_THICKNESS_MM = 3.0


class SinogramScanner(NamedTuple):
    """Below the paper's matrix it has as many fewer views and detectors."""

    photons: float = SDN_GMM.photons
    matrix: int = SDN_GMM.size

    def scan(self, slices: Sequence[tuple[Phantom, float]], rng: np.random.Generator) -> list[Sinogram]:
        """Each phantom at a height, shrunk to the paper's field of 150 mm. The reference has no noise."""
        share, geometry, bins = self.matrix / SDN_GMM.size, SDN_GMM.geometry_for(self.matrix), SDN_GMM.bins()
        projector = projector_for(geometry, self.matrix, SDN_GMM.pixel_mm / share)
        maps = [
            one.maps(z_mm, self.matrix, one.field_mm / self.matrix, _THICKNESS_MM) for one, z_mm in slices
        ]
        noisy, exact = (
            scan_spectral(torch.from_numpy(np.array(maps)), projector, bins, photons=photons, rng=rng).numpy()
            for photons in (self.photons, None)
        )
        header = SinogramHeader(
            patient="-",
            z_mm=0,
            thickness_mm=_THICKNESS_MM,
            detector_mm=geometry.detector_mm,
            source_mm=geometry.source_mm,
            matrix=self.matrix,
            pixel_mm=projector.pixel_mm,
            water_per_mm=tuple(spectrum.effective_attenuation("water") for spectrum in bins),
        )
        return [
            Sinogram(header.model_copy(update={"patient": phantom.name, "z_mm": z_mm}), *sides)
            for (phantom, z_mm), *sides in zip(slices, noisy, exact, strict=True)
        ]
