"""What the catalogue knows of a slice. Plain tuples, because an archive holds millions."""

import math
from typing import Literal, NamedTuple

Vector = tuple[float, float, float]

# The steps that derive images.
DENOISE = "denoise"
LOWER_DOSE = "lower-dose"
SPARSE_VIEW = "sparse-view"

_MAX_PIXEL_ASYMMETRY = 0.02


class Acquisition(NamedTuple):
    """What the slices of one stack have in common."""

    series_uid: str
    """Computed from other attributes where the file has none."""
    issuer: str
    patient_id: str
    patient_name: str
    description: str
    body_part: str
    manufacturer: str
    scanner_model: str
    kernel: str
    thickness_mm: float | None
    kvp: float | None
    rows: int
    columns: int
    spacing_mm: tuple[float, float]
    orientation: tuple[float, ...]
    """The row and column direction cosines."""
    lossy: bool
    derived_by: str
    """The FedCT step that made these pixels, such as "denoise"; empty for a scanner's."""
    sinogram: Literal["", "single", "dual", "pair"] = ""
    """For projections: at one energy, at two, or at two with a reference. Rows are views, and columns detectors."""
    study_uid: str = ""
    """Empty where the file has none."""
    image_type: tuple[str, ...] = ()
    """The values of ImageType, in upper case."""
    series_qualifiers: tuple[str, ...] = ()
    """Digests that distinguish the series from others with the same `series_uid`. Empty if that is unique."""
    other_patient_ids: tuple[str, ...] = ()
    other_patient_names: tuple[str, ...] = ()

    @property
    def is_axial(self) -> bool:
        return abs(self.normal[2]) >= 0.8  # a gantry tilts by 30 degrees at most

    @property
    def has_square_pixels(self) -> bool:
        """Scanners reconstruct square pixels. Others were resampled, which the noise model does not describe."""
        return math.isclose(*self.spacing_mm, rel_tol=_MAX_PIXEL_ASYMMETRY)

    @property
    def pixel_mm(self) -> float:
        return sum(self.spacing_mm) / 2

    @property
    def normal(self) -> Vector:
        ax, ay, az, bx, by, bz = self.orientation
        return ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx


class Frame(NamedTuple):
    """One slice: a classic CT file, one frame of an enhanced one, or a sinogram file."""

    path: str
    stamp: str
    """The file's size and time of change when its header was read."""
    number: int
    """The frame's number from 1 in a multi-frame file; 0 in a classic one."""
    sop_uid: str
    """Computed from the content where the file has none."""
    position_mm: Vector
    instance_number: int
    acquisition_number: int
    compressed: bool
    checksum: int | None
    """Of a few rows of pixels, where the file holds them plainly."""
    acquisition: Acquisition


class Skipped(NamedTuple):
    path: str
    reason: str
