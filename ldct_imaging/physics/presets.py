"""The scans that the papers describe. A value marked as ours is one that the paper does not give."""

from dataclasses import replace
from typing import NamedTuple

from ldct_imaging.physics.geometry import Geometry
from ldct_imaging.physics.spectral import Spectrum, tube_spectrum


class SpectralPreset(NamedTuple):
    geometry: Geometry
    size: int
    pixel_mm: float
    kvp: float
    aluminium_mm: float
    bin_edges_kev: tuple[float, ...]
    photons: float

    def geometry_for(self, matrix: int, views_in: int = 1) -> Geometry:
        """With as many fewer views and detectors as a smaller matrix needs. The views are a multiple of `views_in`."""
        share, full = matrix / self.size, self.geometry
        return replace(
            full,
            views=views_in * round(share * full.views / views_in),
            detectors=round(share * full.detectors),
            detector_mm=full.detector_mm / share,
        )

    def bins(self) -> list[Spectrum]:
        return tube_spectrum(self.kvp, self.aluminium_mm).bins(self.bin_edges_kev)


# Ours: the 1.0239 mm pitch at the detector, the matrix and the field.
SLMD = SpectralPreset(
    Geometry(984, 888, 1.0239 * 538.52 / 946.746, 538.52), 512, 0.75, 140, 1.6, (20, 58, 140), 3e5
)
# Ours: the detectors, the matrix and the filter. The field is 150 mm.
SDN_GMM = SpectralPreset(Geometry(360, 512, 0.42, 595.0), 256, 150 / 256, 140, 2.5, (20, 80, 140), 1e5)
