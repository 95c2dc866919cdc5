"""Write new pixels for a source slice as a derived CT image."""

import hashlib
import io
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from pydicom import Dataset, dcmwrite
from pydicom.uid import UID, CTImageStorage, EnhancedCTImageStorage

from ldct_core import __version__
from ldct_imaging.dicom.description import RESEARCH_USE, append_label
from ldct_imaging.dicom.element_parser import text
from ldct_imaging.dicom.encoding import EncodedDataset, get_raw_value
from ldct_imaging.dicom.frames import Frame
from ldct_imaging.dicom.header import CT_SOP_CLASSES, DERIVATION_PREFIX
from ldct_imaging.dicom.pixel_format import PADDING_KEYWORDS
from ldct_imaging.dicom.pixels import Source
from ldct_imaging.dicom.values import name_based_uid, parse_integer
from ldct_imaging.image import Pixels

DENOISED_LABEL = f"FedCT denoised{RESEARCH_USE}"
SERIES_NUMBER_STEP = 1000

_UID_SYNTAX = re.compile(r"\d+(\.\d+)+")


@dataclass(frozen=True)
class Derivation:
    """A processing step. Equal steps on equal sources give equal UIDs, so a retry makes no duplicate."""

    step: str
    """One word, such as "denoise"."""
    settings: str
    """Everything else that decides the pixels, in words."""
    label: str
    """Added to the series description."""
    label_prefix: str = ""
    """Distinguishes the outputs of one step where `label` does not."""
    series_number_offset: int = SERIES_NUMBER_STEP

    @property
    def description(self) -> str:
        return f"{DERIVATION_PREFIX}{self.step}: {self.settings}. Research use only; not a medical device."

    def series_uid(self, frame: Frame) -> UID:
        return self.get_series_uids(frame)[-1]

    def get_series_uids(self, frame: Frame) -> tuple[UID, ...]:
        """Return the derived series UID of `frame` with none, and then with each more, of its qualifiers."""
        acquisition = frame.acquisition
        return _get_series_uids(
            self.step, self.settings, acquisition.series_uid, acquisition.series_qualifiers
        )

    def instance_uid(self, source: Source) -> UID:
        # Careless anonymisers give different slices one UID, so the slice itself counts too.
        frame = source.frame
        pixel_digest = hashlib.sha256(np.ascontiguousarray(source.stored).data).hexdigest()
        return name_based_uid(
            self.series_uid(frame), frame.sop_uid, str(frame.number), str(frame.position_mm), pixel_digest
        )


def compute_series_number_offset(base: int, fraction: float) -> int:
    """Return `SERIES_NUMBER_STEP` times the sum of `base` and `fraction` in percent.

    Thousandths of a percent go in the millions, so that close values of `fraction` also differ.
    """
    percent, thousandths = divmod(math.ceil(round(fraction * 100_000, 6)), 1000)
    return SERIES_NUMBER_STEP * (base + percent + 1000 * thousandths)


PixelWriter = Callable[[EncodedDataset, Source, Pixels], None]
"""Puts values into a derived image, with the attributes that say what they mean."""


def write_hu(image: EncodedDataset, source: Source, hu: Pixels) -> None:
    """Put `hu` into `image`, in the pixel format of `source`."""
    is_signed = source.pixel_format.is_signed
    bits_stored = source.output_bits_stored
    image.update(BitsAllocated=16, BitsStored=bits_stored, HighBit=bits_stored - 1, RescaleType="HU")
    for keyword, value in zip(PADDING_KEYWORDS, source.pixel_format.padding_limits, strict=False):
        image.set_value(keyword, value, "SS" if is_signed else "US")
    image.set_value("PixelData", source.to_stored(hu).astype("<i2" if is_signed else "<u2").tobytes(), "OW")


def derive_image(
    source: Source, values: Pixels, derivation: Derivation, write_pixels: PixelWriter = write_hu
) -> EncodedDataset:
    """Return a classic CT image in the patient, study and geometry of `source`, in the series of `derivation`.

    `write_pixels` stores `values` in it.
    """
    frame = source.frame
    image = EncodedDataset()
    image.copy_elements(source.header.values(), is_signed=source.pixel_format.is_signed)
    series_number = parse_integer(text(image.get_value("SeriesNumber")))
    later_type_values = image.get_value("ImageType").rstrip(b"\0 ").split(b"\\")[2:] or [b"AXIAL"]
    image.update(
        SOPClassUID=CTImageStorage,
        SOPInstanceUID=derivation.instance_uid(source),
        SeriesInstanceUID=derivation.series_uid(frame),
        SeriesNumber=str((series_number + derivation.series_number_offset) % 2**31),
        SeriesDescription=append_label(
            get_raw_value(source.header, "SeriesDescription"),
            derivation.label_prefix + derivation.label,
            image.get_value("SpecificCharacterSet"),
        ),
        ImageType=b"\\".join([b"DERIVED", b"SECONDARY", *later_type_values]),
        DerivationDescription=derivation.description,
        ContributingEquipmentSequence=image.get_value("ContributingEquipmentSequence") + _encode_equipment(),
    )
    image.remove("SourceImageSequence")
    # A reference to a UID that the source does not hold could never be resolved.
    if _UID_SYNTAX.fullmatch(text(get_raw_value(source.header, "SOPInstanceUID"))):
        image.update(SourceImageSequence=(_create_reference(source),))
    if frame.acquisition.lossy:
        image.update(LossyImageCompression="01")
    if frame.number:
        # Type 2 in a classic image, where an enhanced one may leave them out.
        for keyword in ("KVP", "AcquisitionNumber", "SliceThickness"):
            image.set_value(keyword, image.get_value(keyword))
    write_pixels(image, source, values)
    return image


def encode(dataset: Dataset) -> bytes:
    buffer = io.BytesIO()
    dcmwrite(buffer, dataset, enforce_file_format=True)
    return buffer.getvalue()


@lru_cache(maxsize=256)
def _get_series_uids(
    step: str, settings: str, source_uid: str, qualifiers: tuple[str, ...]
) -> tuple[UID, ...]:
    return tuple(
        name_based_uid("series", step, settings, source_uid, *qualifiers[:count])
        for count in range(len(qualifiers) + 1)
    )


def _create_reference(source: Source) -> EncodedDataset:
    frame = source.frame
    sop_class = text(get_raw_value(source.header, "SOPClassUID"))
    if sop_class not in CT_SOP_CLASSES:
        sop_class = EnhancedCTImageStorage if frame.number else CTImageStorage
    reference = EncodedDataset(
        ReferencedSOPClassUID=sop_class,
        ReferencedSOPInstanceUID=frame.sop_uid,
        PurposeOfReferenceCodeSequence=_encode_code("121322", "Source image for image processing operation"),
    )
    if frame.number:
        reference.update(ReferencedFrameNumber=str(frame.number))
    return reference


@cache
def _encode_equipment() -> bytes:
    return EncodedDataset(
        Manufacturer="FedCT",
        SoftwareVersions=__version__,
        PurposeOfReferenceCodeSequence=_encode_code("109102", "Processing Equipment"),
    ).encode_item()


@cache
def _encode_code(value: str, meaning: str) -> bytes:
    return EncodedDataset(CodeValue=value, CodingSchemeDesignator="DCM", CodeMeaning=meaning).encode_item()
