"""Kinds of scan, coarse enough to leave a site: kernel classes, and bins of pixel size and thickness."""

from collections.abc import Iterable
from typing import Literal, Self, get_args

from pydantic import Field

from ldct_core.settings import Settings

KernelClass = Literal["smooth", "standard", "sharp", "very sharp", "unknown"]
PixelBin = Literal["under 0.4", "0.4-0.6", "0.6-0.8", "0.8-1.0", "1.0 or more"]
ThicknessBin = Literal["under 1", "1-2", "2-4", "4 or more", "unknown"]


class ScanRange(Settings):
    kernels: tuple[KernelClass, ...] = Field((), max_length=5)
    pixel_mm: tuple[PixelBin, ...] = Field((), max_length=5)
    thickness_mm: tuple[ThicknessBin, ...] = Field((), max_length=5)

    @classmethod
    def union(cls, ranges: Iterable[Self]) -> Self:
        ranges = set(ranges)
        return cls(
            kernels=tuple(
                name for name in get_args(KernelClass) if any(name in one.kernels for one in ranges)
            ),
            pixel_mm=tuple(
                name for name in get_args(PixelBin) if any(name in one.pixel_mm for one in ranges)
            ),
            thickness_mm=tuple(
                name for name in get_args(ThicknessBin) if any(name in one.thickness_mm for one in ranges)
            ),
        )

    @property
    def in_words(self) -> str:
        kernels, pixels, slices = map(", ".join, (self.kernels, self.pixel_mm, self.thickness_mm))
        return (
            f"Kernels: {kernels}. Pixels, mm: {pixels}. Slices, mm: {slices}" if kernels else "Not recorded"
        )
