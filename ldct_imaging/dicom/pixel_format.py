"""How stored pixel values map to HU, and which of them are padding."""

from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from ldct_imaging.dicom.values import create_dataset, get_number, get_tags
from ldct_imaging.errors import UnusableFileError
from ldct_imaging.image import Mask

Stored = NDArray[np.int32]

PADDING_KEYWORDS = ("PixelPaddingValue", "PixelPaddingRangeLimit")
FORMAT_TAGS = get_tags(
    """BitsAllocated BitsStored PixelRepresentation PixelPaddingValue PixelPaddingRangeLimit RescaleIntercept
    RescaleSlope"""
)

# Noise takes air a little below -1024 HU; the paddings that scanners use start at -1500.
_UNDECLARED_PADDING_BELOW_HU = -1200


class PixelFormat(NamedTuple):
    slope: float
    intercept: float
    bits_allocated: int
    bits_stored: int
    is_signed: bool
    padding_limits: tuple[int, ...]
    """The stored values of those of `PADDING_KEYWORDS` that are declared."""

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        """Raises `UnusableFileError` if `dataset` does not define a mapping to HU."""
        bits_allocated = int(get_number(dataset, "BitsAllocated"))
        if bits_allocated not in (8, 16):
            raise UnusableFileError(f"BitsAllocated is {bits_allocated}, where CT has 16")
        bits_stored = int(get_number(dataset, "BitsStored"))
        if not 0 < bits_stored <= bits_allocated:
            raise UnusableFileError(f"BitsStored is {bits_stored}, and BitsAllocated is {bits_allocated}")
        intercept = get_number(dataset, "RescaleIntercept")
        slope = get_number(dataset, "RescaleSlope")
        if slope == 0:
            raise UnusableFileError("RescaleSlope is 0")
        is_signed = bool(get_number(dataset, "PixelRepresentation"))
        padding_limits = []
        for keyword in PADDING_KEYWORDS:
            value = dataset.get(keyword)
            if isinstance(value, bytes):
                value = int.from_bytes(value[:2], "little")
            if not isinstance(value, int):
                break
            value %= 2**16  # some scanners write -2000 as the unsigned 63536
            padding_limits.append(value - 2**16 if is_signed and value >= 2**15 else value)
        return cls(slope, intercept, bits_allocated, bits_stored, is_signed, tuple(padding_limits))

    def unpack(self, buffer: bytes | memoryview) -> Stored:
        """Return the stored values in `buffer`, which is native little-endian pixel data, as a vector."""
        values = np.frombuffer(buffer, f"<{'i' if self.is_signed else 'u'}{self.bits_allocated // 8}")
        if unused_bit_count := self.bits_allocated - self.bits_stored:
            values = values << unused_bit_count
            values >>= unused_bit_count
        return values.astype(np.int32)

    def find_declared_padding(self, stored: Stored) -> Mask:
        if not self.padding_limits:
            return np.zeros(stored.shape, bool)
        return (stored >= min(self.padding_limits)) & (stored <= max(self.padding_limits))

    def find_padding(self, stored: Stored) -> Mask:
        """Return the declared and the undeclared padding of the image `stored`."""
        padding = self.find_declared_padding(stored)
        # Undeclared padding fills a corner with one impossible value. A metal streak is as dark, but varies.
        corners = (stored[:2, :2], stored[:2, -2:], stored[-2:, :2], stored[-2:, -2:])
        for values in {frozenset(corner.ravel().tolist()) for corner in corners}:
            if len(values) == 1 and min(values) * self.slope + self.intercept < _UNDECLARED_PADDING_BELOW_HU:
                padding |= stored == min(values)
        return padding


@lru_cache(maxsize=256)
def parse_pixel_format(values: tuple[bytes | None, ...], syntax: str) -> PixelFormat:
    """Parse the undecoded `values` of `FORMAT_TAGS`, which are in the transfer syntax `syntax`."""
    return PixelFormat.from_dataset(create_dataset(FORMAT_TAGS, values, syntax))
