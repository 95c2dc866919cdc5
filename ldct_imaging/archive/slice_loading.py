"""Decode the slices of one example, or say why they cannot be used."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from ldct_imaging.archive.pairs.alignment import Neighbours
from ldct_imaging.archive.pairs.validation import check_slice_pair, find_sinogram_pair_error
from ldct_imaging.dicom.frames import Frame, Skipped
from ldct_imaging.dicom.pixels import Source
from ldct_imaging.dicom.reader import Reader
from ldct_imaging.errors import UnusableFileError
from ldct_imaging.image import Image, Pixels
from ldct_imaging.sinogram import Sinogram, read_catalogued

_CACHED_SLICE_COUNT = 16


class CachingReader(Reader):
    """A `Reader` that keeps its latest slices, since consecutive pairs share their full-dose neighbours."""

    def __init__(self) -> None:
        super().__init__()
        self._read_cached = lru_cache(_CACHED_SLICE_COUNT)(super().read)

    def read(self, frame: Frame) -> Source:
        return self._read_cached(frame)

    def clear_cache(self) -> None:
        self._read_cached.cache_clear()


def read_images(frames: Sequence[Frame], reader: Reader) -> list[Image] | Skipped:
    images = []
    for frame in frames:
        try:
            images.append(reader.read(frame).image)
        except UnusableFileError as error:
            return Skipped(frame.path, str(error))
    return images


class ImagePair(NamedTuple):
    """Each list has one image for each energy."""

    low: list[Image]
    full: list[Image]


def read_pair(
    frames: Sequence[Frame], reader: Reader, *, energy_count: int = 1, align: bool = False
) -> ImagePair | Skipped:
    """Decode a low-dose and a full-dose slice, and check them against each other.

    Args:
        frames: The low-dose slice, the full-dose slice, and optionally two full-dose neighbours, which allow a
            sub-slice z offset. Each is `energy_count` consecutive frames.
        reader: The decoder.
        energy_count: 2 for a dual-energy scan.
        align: Return a training target: the full-dose image at the low-dose image's z position, with the pixels that
            are not comparable as padding. Otherwise both images are as their files hold them.
    """
    images = read_images(frames, reader)
    if isinstance(images, Skipped):
        return images
    pair = ImagePair([], [])
    for energy_index in range(energy_count):
        low, full, *others = images[energy_index::energy_count]
        low_frame, *full_frames = frames[energy_index::energy_count]
        check = check_slice_pair(low, full, Neighbours.from_frames(full_frames, others) if others else None)
        if check.error:
            return Skipped(low_frame.path, f"not a pair with {full_frames[0].path}: {check.error}")
        pair.low.append(low)
        pair.full.append(Image(check.aligned_hu, ~check.valid_mask) if align else full)
    return pair


def read_sinogram_pair(frame: Frame) -> tuple[Sinogram, Pixels] | Skipped:
    """And its reference."""
    try:
        sinogram = read_catalogued(frame)
    except UnusableFileError as error:
        return Skipped(frame.path, str(error))
    if sinogram.reference is None:
        return Skipped(frame.path, "it no longer has a reference")
    if error_message := find_sinogram_pair_error(sinogram.integrals, sinogram.reference):
        return Skipped(frame.path, f"not a pair: {error_message}")
    return sinogram, sinogram.reference
