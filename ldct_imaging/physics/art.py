"""Algebraic reconstruction (ART): move an image towards its measured rays, one view at a time."""

from functools import lru_cache

import numpy as np

from ldct_core.deterministic import GOLDEN
from ldct_imaging.errors import UnusableFileError
from ldct_imaging.image import Pixels
from ldct_imaging.physics.projector import Projector
from ldct_imaging.physics.reconstruction import projector_of
from ldct_imaging.sinogram import Sinogram

MAX_SAMPLES = 2**26
"""Views x detectors x matrix. Each takes 16 bytes."""


class Rays:
    def __init__(self, projector: Projector) -> None:
        self._views = [projector.matrix(view) for view in range(projector.geometry.views)]
        self._steps = [1 / np.maximum(rays @ rays.sum(0), 1e-6) for rays in self._views]
        # Each view is far from the last, so that it adds the most.
        self._order = np.argsort(np.arange(len(self._views)) * GOLDEN % 1)

    @staticmethod
    def of(sinogram: Sinogram) -> Rays:
        if sinogram.integrals[0].size * sinogram.header.matrix > MAX_SAMPLES:
            raise UnusableFileError(
                f"views x detectors x matrix is over the limit of {MAX_SAMPLES} for few views"
            )
        return _kept(projector_of(sinogram))

    def fit(self, per_mm: Pixels, integrals: Pixels, relaxation: float = 1) -> Pixels:
        """The image after one pass over all views, with no attenuation below zero."""
        flat = per_mm.flatten()
        for view in self._order:
            rays = self._views[view]
            flat += (np.float32(relaxation) * self._steps[view] * (integrals[view] - rays @ flat)) @ rays
        return flat.clip(0).reshape(per_mm.shape)


_kept = lru_cache(maxsize=1)(Rays)
