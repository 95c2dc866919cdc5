"""Where a scanner's rays run.

x points along a row to the right and y up the image, both from its centre. A ray at the angle theta and
the offset t is the line x cos(theta) + y sin(theta) = t.
"""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ldct_core.errors import FedctError


@dataclass(frozen=True)
class Geometry:
    """Parallel beams over 180 degrees or, with `source_mm`, a fan on an arc of detectors over 360."""

    views: int
    detectors: int
    detector_mm: float
    """The detectors' pitch, scaled to the centre of rotation."""
    source_mm: float | None = None
    """From the source to the centre of rotation."""

    def __post_init__(self) -> None:
        if min(self.views, self.detectors) < 1 or not self.detector_mm > 0:
            raise FedctError(f"A geometry needs views, detectors and a positive pitch, unlike {self}.")
        if self.source_mm is not None and not self.detectors * self.detector_mm < math.pi * self.source_mm:
            raise FedctError(f"The fan of {self} opens by 180 degrees or more.")

    @classmethod
    def covering(cls, size: int, pixel_mm: float, views: int, *, detectors_a_pixel: int = 1) -> Self:
        """Parallel beams that reach the corners of a square image."""
        return cls(
            views, (math.ceil(size * math.sqrt(2)) + 2) * detectors_a_pixel, pixel_mm / detectors_a_pixel
        )

    @property
    def angles(self) -> Tensor:
        turn = math.pi if self.source_mm is None else 2 * math.pi
        return torch.arange(self.views, dtype=torch.float64) * (turn / self.views)

    @property
    def offsets_mm(self) -> Tensor:
        """Of each detector from the middle one; for a fan, along the arc."""
        return centres(self.detectors, self.detector_mm)

    def rays(self) -> tuple[Tensor, Tensor]:
        """Theta and t, each (views, detectors)."""
        angles, offsets = self.angles[:, None], self.offsets_mm
        if self.source_mm is not None:
            fan = offsets / self.source_mm
            angles, offsets = angles + fan, self.source_mm * fan.sin()
        theta, offset = torch.broadcast_tensors(angles, offsets)
        return theta, offset


def centres(count: int, pitch: float) -> Tensor:
    return (torch.arange(count, dtype=torch.float64) - (count - 1) / 2) * pitch
