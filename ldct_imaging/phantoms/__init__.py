"""Digital patients as material maps: procedural ones of our own, and readers for XCAT."""

from typing import Protocol

from ldct_imaging.image import Pixels


class Phantom(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def body_part(self) -> str: ...

    @property
    def field_mm(self) -> float:
        """The side of a square about the centre that holds the body."""

    def heights_mm(self, count: int) -> list[float]:
        """Up to `count` slice positions, spread over the phantom."""

    def maps(self, z_mm: float, size: int, pixel_mm: float, thickness_mm: float) -> Pixels:
        """(materials, size, size): the amount of each of `physics.materials.MATERIALS` in an axial slice."""
