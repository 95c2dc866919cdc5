"""The one conversion from stored values to HU, and back."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.encaps import get_frame
from pydicom.pixels.utils import pixel_array
from pydicom.uid import (
    JPEG2000,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
    JPEGExtended12Bit,
    JPEGLossless,
)

from ldct_imaging.dicom.element_parser import TRANSFER_SYNTAX, read_elements
from ldct_imaging.dicom.enhanced import classic_view
from ldct_imaging.dicom.frames import Frame
from ldct_imaging.dicom.header import (
    END_OF_IMAGE,
    HTJ2K_SYNTAXES,
    JPEG_SYNTAXES,
    LITTLE_ENDIAN_SYNTAXES,
    stamp_of,
)
from ldct_imaging.dicom.hounsfield import require_hounsfield_units
from ldct_imaging.dicom.pixel_format import FORMAT_TAGS, PixelFormat, Stored, parse_pixel_format
from ldct_imaging.errors import UnusableFileError
from ldct_imaging.image import AIR_HU, Image, Mask, Pixels

_REQUIRED_TAGS = frozenset((*FORMAT_TAGS, TRANSFER_SYNTAX))


@dataclass(frozen=True)
class Source:
    """A slice as its file holds it."""

    frame: Frame
    header: Mapping[int, RawDataElement | DataElement]
    """The elements of the slice as a classic image, by tag. Text is undecoded."""
    pixel_format: PixelFormat
    stored: Stored
    padding: Mask

    @property
    def image(self) -> Image:
        hu = self.stored * self.pixel_format.slope
        hu += self.pixel_format.intercept
        image = Image(hu.astype(np.float32), self.padding.copy())
        np.copyto(image.hu, AIR_HU, where=self.padding)
        return image

    @property
    def output_bits_stored(self) -> int:
        return max(self.pixel_format.bits_stored, 12)

    def to_stored(self, hu: Pixels) -> Stored:
        """Encode `hu` like the source: rounded, clipped to its range, with its padding put back."""
        pixel_format = self.pixel_format
        value_count = 2**self.output_bits_stored
        minimum = -value_count // 2 if pixel_format.is_signed else 0
        values = np.subtract(hu, pixel_format.intercept, dtype=np.float64)
        if pixel_format.slope != 1:
            values /= pixel_format.slope
        np.rint(values, out=values)
        stored: Stored = values.clip(minimum, minimum + value_count - 1, out=values).astype(np.int32)
        # A measured pixel that lands on the padding value would vanish in a viewer.
        np.copyto(stored, self.stored, where=self.padding | pixel_format.find_declared_padding(stored))
        return stored


def read_source(frame: Frame, decode_frame: Callable[[Frame], Stored]) -> Source:
    """Read `frame`, calling `decode_frame` for all but native little-endian pixels of a classic image."""
    header: Mapping[int, RawDataElement | DataElement]
    if frame.number:
        view = classic_view(_open(frame), frame.number)
        header = {int(tag): element for tag, element in view.items()}
        pixel_format = PixelFormat.from_dataset(view)
        stored = decode_frame(frame)
    else:
        header, pixel_format, stored = _read_classic_image(frame, decode_frame)
    require_hounsfield_units(stored, pixel_format)
    return Source(frame, header, pixel_format, stored, pixel_format.find_padding(stored))


def _read_classic_image(
    frame: Frame, decode_frame: Callable[[Frame], Stored]
) -> tuple[dict[int, RawDataElement], PixelFormat, Stored]:
    header: dict[int, RawDataElement] = {}
    with open(frame.path, "rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        _require_unchanged(frame, status)
        elements = read_elements(file, status.st_size, _REQUIRED_TAGS, header)
        syntax = elements.transfer_syntax
        pixel_format = parse_pixel_format(tuple(map(elements.values.get, FORMAT_TAGS)), syntax)
        if syntax not in LITTLE_ENDIAN_SYNTAXES:
            return header, pixel_format, decode_frame(frame)
        rows = frame.acquisition.rows
        columns = frame.acquisition.columns
        frame_bytes = rows * columns * pixel_format.bits_allocated // 8
        if (elements.pixel_bytes or 0) >= 2 * frame_bytes + 2:
            raise UnusableFileError(
                f"the pixel data has {elements.pixel_bytes} bytes, where Rows and Columns need {frame_bytes}"
            )
        file.seek(elements.pixel_offset)
        return header, pixel_format, pixel_format.unpack(file.read(frame_bytes)).reshape(rows, columns)


def decode(frame: Frame) -> Stored:
    """Run the decoder in this process. `Reader` decides where that is safe."""
    dataset = _open(frame)
    index = max(frame.number - 1, 0)
    if dataset.file_meta.TransferSyntaxUID in JPEG_SYNTAXES:
        # GDCM decodes a stream that was cut short without complaint, and invents the rest.
        count = int(dataset.get("NumberOfFrames") or 1)
        if END_OF_IMAGE not in get_frame(dataset.PixelData, index, number_of_frames=count)[-4:]:
            raise UnusableFileError("truncated: the JPEG stream has no end marker")
    if dataset.file_meta.TransferSyntaxUID == JPEGExtended12Bit:
        # pydicom refuses 12-bit lossy JPEG, which GDCM decodes: it reads the process from the stream itself.
        dataset.file_meta.TransferSyntaxUID = JPEGLossless
    if dataset.file_meta.TransferSyntaxUID in HTJ2K_SYNTAXES:
        # pydicom offers GDCM only JPEG 2000, although its OpenJPEG also decodes high-throughput code blocks.
        dataset.file_meta.TransferSyntaxUID = JPEG2000
    stored = pixel_array(dataset, index=index).astype(np.int32)
    if stored.shape != (frame.acquisition.rows, frame.acquisition.columns):
        raise UnusableFileError(f"the pixel data has shape {stored.shape}, unlike Rows and Columns")
    return stored


def _open(frame: Frame) -> Dataset:
    _require_unchanged(frame, os.stat(frame.path))
    return _read_file(frame.path, frame.stamp)


def _require_unchanged(frame: Frame, status: os.stat_result) -> None:
    if stamp_of(status) != frame.stamp:
        raise UnusableFileError("the file changed after its header was read")


@lru_cache(maxsize=2)
def _read_file(path: str, stamp: str) -> Dataset:
    """Cached, so that a pair of multi-frame files is read once rather than once a frame."""
    dataset = dcmread(path, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit, _ = dataset.original_encoding
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian if implicit else ExplicitVRLittleEndian
    return dataset
