"""What a site says of itself when a job starts. Like every reply, it is a closed schema."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from ldct_core import __version__
from ldct_core.settings import Settings
from ldct_imaging.acquisition.scan_range import ScanRange
from ldct_models.data.kinds import Reference
from ldct_models.methods import OBJECTIVES
from ldct_models.training.weighting import in_words

PROTOCOL = 5


class Software(Settings):
    version: tuple[Annotated[int, Field(ge=0, le=9999)], ...] = Field(max_length=3)
    protocol: int = Field(ge=1, le=9999)

    def __str__(self) -> str:
        return f"FedCT {'.'.join(map(str, self.version))} (protocol {self.protocol})"


SOFTWARE = Software(version=tuple(map(int, __version__.split(".")[:3])), protocol=PROTOCOL)


class Profile(Settings):
    kind: Literal["profile"] = "profile"
    objectives: dict[str, Annotated[int, Field(ge=1, le=10**9)]]
    """With the training slices that each brings, which set the site's weight. Empty where it only evaluates."""
    reference: Reference
    """What its scores are made with."""
    validation: Literal["patients", "slices", "none"]
    """What the site holds out."""
    device: Literal["cuda", "mps", "cpu", "other"]
    scans: ScanRange
    withheld: bool = False
    """Under differential privacy, nothing above depends on the data."""
    software: Software | None = None

    @property
    def training_in_words(self) -> str:
        return "withheld" if self.withheld else in_words(self.objectives)

    @field_validator("objectives")
    @classmethod
    def _are_installed(cls, objectives: dict[str, int]) -> dict[str, int]:
        if not objectives.keys() <= OBJECTIVES.keys():
            raise ValueError("no such objective")
        return objectives
