"""A site's rules for selecting and labelling series."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Self

from pydantic import ConfigDict, Field, model_validator

from ldct_core.settings import Settings
from ldct_imaging.archive.dose_labels import Dose
from ldct_imaging.dicom.frames import Acquisition
from ldct_imaging.dual_energy import DualEnergy, Energy

Pattern = Annotated[str, Field(max_length=200)]


class Rule(Settings):
    """Applies to a series that meets every condition given. Patterns take `*` and `?`, in any case."""

    body_part: Pattern = "*"
    kernel: Pattern = "*"
    description: Pattern = "*"
    image_type: Pattern = "*"
    """Matches any one value of ImageType, or all of them with a backslash or a slash between."""
    folder: Pattern = "*"
    """Matches the name of any folder from the data folder down."""
    min_thickness_mm: float | None = Field(None, ge=0)
    max_thickness_mm: float | None = Field(None, ge=0)

    use: bool | None = None
    dose: Dose | None = None

    @model_validator(mode="after")
    def _has_effect(self) -> Self:
        if self.use is None and self.dose is None:
            raise ValueError("a rule must set 'use' or 'dose'")
        return self

    def matches(self, acquisition: Acquisition, folders: Sequence[str]) -> bool:
        thickness = acquisition.thickness_mm
        return (
            like(acquisition.body_part, self.body_part)
            and like(acquisition.kernel, self.kernel)
            and like(acquisition.description, self.description)
            and self._matches_image_type(acquisition.image_type)
            and any(like(folder, self.folder) for folder in folders)
            and (
                self.min_thickness_mm is None
                or (thickness is not None and thickness >= self.min_thickness_mm)
            )
            and (
                self.max_thickness_mm is None
                or (thickness is not None and thickness <= self.max_thickness_mm)
            )
        )

    def _matches_image_type(self, image_type: Sequence[str]) -> bool:
        pattern = re.sub(r"\\+", "/", self.image_type)
        return any(like(value, pattern) for value in ("/".join(image_type), *image_type))


class Selection(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    rules: tuple[Rule, ...] = ()
    """For each of `use` and `dose`, the first matching rule that sets it decides."""
    opt_out: tuple[str, ...] = ()
    """Patients, by ID, name or folder, whose scans are never used for training or scores."""
    dual_energy: DualEnergy | None = None

    def energy_of(self, acquisition: Acquisition, folders: Sequence[str]) -> Energy | None:
        """The description decides, and then the nearest folder. A name that fits both patterns says nothing."""
        if declared := self.dual_energy:
            for name in (acquisition.description, *reversed(folders)):
                low, high = like(name, declared.low_energy), like(name, declared.high_energy)
                if low != high:
                    return "low" if low else "high"
        return None


def like(value: str, pattern: str) -> bool:
    # Brackets are common in descriptions, and nobody means them as a character class.
    return fnmatchcase(value.casefold(), pattern.casefold().replace("[", "[[]"))
