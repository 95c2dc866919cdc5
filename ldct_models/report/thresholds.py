"""What a model must meet. Loads without torch."""

from pathlib import Path
from typing import Self

from pydantic import Field

from ldct_core.errors import FedctError
from ldct_core.settings import JobSettings, read_toml

SHARES = {"sharpness", "detectability", "lesion", "small_lesion", "calcification"}
"""The thresholds that are a least share. The others are a most."""


class Thresholds(JobSettings):
    """What the finished model must meet to pass its report, at a quarter of the dose."""

    bias_hu: float = Field(2, ge=0, le=1000)
    """The most that water and soft tissue may shift."""
    bone_bias_percent: float = Field(1, ge=0, le=100)
    other_bias_hu: float = Field(10, ge=0, le=1000)
    """The same for lung, fat, iodine and spongy bone."""
    uniformity_hu: float = Field(2, ge=0, le=1000)
    """The most that the edge of a water phantom may differ from its centre."""
    sharpness: float = Field(0.8, ge=0, le=2)
    """The least resolution at an edge of 300 HU, as a share of the input's."""
    detectability: float = Field(0.95, ge=0, le=2)
    """The least detectability of a faint lesion, as a share of the input's."""
    lesion: float = Field(0.7, ge=0, le=1)
    """The least share of the contrast that a 10 mm, -30 HU lesion keeps."""
    small_lesion: float = Field(0.5, ge=0, le=1)
    """The same for one of 5 mm."""
    calcification: float = Field(0.85, ge=0, le=1)
    """The least share of the contrast that a 2 mm, 250 HU calcification keeps."""
    invented: float = Field(1, ge=0, le=1e6)
    """The most specks, and the most lesions, that it may invent in 1,000 square centimetres of water."""

    def stricter(self, other: Self) -> Self:
        """Of each threshold, the harder to meet."""
        return self.model_copy(
            update={name: (max if name in SHARES else min)(own, getattr(other, name)) for name, own in self}
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        if not isinstance(table := read_toml(path).get("report"), dict):
            raise FedctError(f"{path} has no [report] table.")
        return cls.checked(table, source=path)
