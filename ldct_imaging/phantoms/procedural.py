"""Procedural patients. They are anatomically plausible, not anatomically correct, and they are not XCAT."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ldct_imaging.image import Pixels
from ldct_imaging.phantoms import head, torso
from ldct_imaging.phantoms.canvas import Canvas

Region = Literal["head", "chest", "abdomen"]

_PLANES_A_SLICE = 3


@dataclass(frozen=True)
class ProceduralPatient:
    """A `Phantom`. The seed fixes one 3D body, so neighbouring slices continue each other."""

    region: Region
    seed: int

    @property
    def name(self) -> str:
        return f"{self.region}-{self.seed}"

    @property
    def body_part(self) -> str:
        return self.region.upper()

    @property
    def field_mm(self) -> float:
        return (
            head.FIELD_MM
            if self.region == "head"
            else torso.Build.draw(np.random.default_rng(self.seed)).field_mm
        )

    def heights_mm(self, count: int) -> list[float]:
        reach_mm = 50 if self.region == "head" else 95
        return [round(reach_mm * ((2 * index + 1) / count - 1), 2) for index in range(count)]

    def maps(self, z_mm: float, size: int, pixel_mm: float, thickness_mm: float) -> Pixels:
        offsets = (np.arange(_PLANES_A_SLICE) - (_PLANES_A_SLICE - 1) / 2) * thickness_mm / _PLANES_A_SLICE
        return np.asarray(
            np.mean([self._plane(z_mm + float(offset), size, pixel_mm) for offset in offsets], axis=0)
        )

    def _plane(self, z_mm: float, size: int, pixel_mm: float) -> Pixels:
        canvas, rng = Canvas(self.seed, z_mm, size, pixel_mm), np.random.default_rng(self.seed)
        if self.region == "head":
            head.head(canvas, rng)
        else:
            (torso.chest if self.region == "chest" else torso.abdomen)(canvas, rng, torso.Build.draw(rng))
        return canvas.maps
