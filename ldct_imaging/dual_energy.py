"""Two series of one scan at two energies, and the materials that they show."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from ldct_core.settings import Settings
from ldct_imaging.image import Pixels

Energy = Literal["low", "high"]
MATERIALS = ("bone", "soft tissue")

_MAX_CONDITION = 200
_CtNumber = Annotated[float, Field(gt=-1000, le=30_000)]


class Mixing(Settings):
    """The mixing matrix, as the CT number of each pure material at the low energy and at the high."""

    bone_hu: tuple[_CtNumber, _CtNumber]
    soft_tissue_hu: tuple[_CtNumber, _CtNumber]

    @model_validator(mode="after")
    def _tells_them_apart(self) -> Self:
        if np.linalg.cond(self.matrix) > _MAX_CONDITION:
            raise ValueError("these CT numbers change too alike with energy to tell bone from soft tissue")
        if np.linalg.det(self.matrix) < 0:
            raise ValueError("bone must be brighter at the low energy, which comes first")
        return self

    @property
    def matrix(self) -> Pixels:
        """(energies, materials): what a whole voxel of each adds to the CT number of a vacuum."""
        return np.array([self.bone_hu, self.soft_tissue_hu], np.float32).T + 1000

    def materials(self, images_hu: Pixels) -> Pixels:
        """Direct inversion, from (energies, rows, columns) to as many volume fractions."""
        return np.tensordot(np.linalg.inv(self.matrix), images_hu + np.float32(1000), 1)


class DualEnergy(Mixing):
    """Each pattern matches a series' description, or the name of a folder above it."""

    low_energy: str = Field(min_length=1, max_length=200)
    high_energy: str = Field(min_length=1, max_length=200)

    @property
    def mixing(self) -> Mixing:
        return Mixing(bone_hu=self.bone_hu, soft_tissue_hu=self.soft_tissue_hu)
