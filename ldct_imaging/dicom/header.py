"""Decide whether a file holds CT slices in HU, and describe them."""

import math
import os
import re
import zlib
from functools import lru_cache
from typing import BinaryIO

from pydicom import Dataset, dcmread, uid

from ldct_imaging.dicom import element_parser
from ldct_imaging.dicom.element_parser import Elements, text
from ldct_imaging.dicom.enhanced import classic_view
from ldct_imaging.dicom.frames import Acquisition, Frame, Skipped
from ldct_imaging.dicom.hounsfield import NOT_HU, is_typical_sample, require_hounsfield_units
from ldct_imaging.dicom.image_type import require_slice_in_hu
from ldct_imaging.dicom.patient_header import PATIENT_TAGS, PatientHeader
from ldct_imaging.dicom.pixel_format import FORMAT_TAGS, PixelFormat
from ldct_imaging.dicom.values import (
    create_dataset,
    get_number,
    get_numbers,
    get_optional_number,
    get_string,
    get_tags,
    name_based_uid,
    parse_integer,
    parse_numbers,
)
from ldct_imaging.errors import UnusableFileError

MAX_MATRIX = 2048
MAX_FRAMES = 4096
DERIVATION_PREFIX = "FedCT "
"""Starts the Derivation Description of every image that we write; the step's name follows."""

LITTLE_ENDIAN_SYNTAXES = {element_parser.IMPLICIT, element_parser.EXPLICIT}
"""Those whose stored values can be read straight from the file."""
NATIVE_SYNTAXES = LITTLE_ENDIAN_SYNTAXES | {element_parser.DEFLATED, element_parser.BIG_ENDIAN}
HTJ2K_SYNTAXES = {uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K}
JPEG_SYNTAXES = HTJ2K_SYNTAXES | {
    uid.JPEGBaseline8Bit,
    uid.JPEGExtended12Bit,
    uid.JPEGLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEGLSNearLossless,
    uid.JPEG2000Lossless,
    uid.JPEG2000,
}
READABLE_SYNTAXES = NATIVE_SYNTAXES | JPEG_SYNTAXES | {uid.RLELossless}
_OPTIONALLY_LOSSY_SYNTAXES = {uid.JPEG2000, uid.HTJ2K}
LOSSY_SYNTAXES = _OPTIONALLY_LOSSY_SYNTAXES | {
    uid.JPEGBaseline8Bit,
    uid.JPEGExtended12Bit,
    uid.JPEGLSNearLossless,
}
CT_SOP_CLASSES = {uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage}
UNREADABLE = "cannot be read"
"""Starts the reason for a fault of the system, which may pass, rather than of the file."""
END_OF_IMAGE = b"\xff\xd9"

_SERIES_IDENTITY_KEYWORDS = """IssuerOfPatientID PatientID PatientName StudyInstanceUID StudyDate SeriesNumber
SeriesDescription ConvolutionKernel"""
"""What distinguishes series whose SeriesInstanceUID does not."""
_UNIQUE_UID = re.compile(r"(?=.{16})\d+(\.\d+){2,}|[\w.-]{20,}")
"""Shorter values, such as "1.2.3" or "Anonymized", are constants that an anonymiser wrote."""

_ACQUISITION_TAGS = get_tags(
    f"""{_SERIES_IDENTITY_KEYWORDS} ImageType Manufacturer ManufacturerModelName
    DerivationDescription BodyPartExamined SliceThickness KVP SeriesInstanceUID ImageOrientationPatient
    SamplesPerPixel PhotometricInterpretation Rows Columns PixelSpacing RescaleType LossyImageCompression"""
)
_SHARED_TAGS = tuple(sorted({*FORMAT_TAGS, *PATIENT_TAGS, *_ACQUISITION_TAGS}))
_INSTANCE_TAGS = get_tags(
    "SOPClassUID SOPInstanceUID Modality ImagePositionPatient InstanceNumber AcquisitionNumber NumberOfFrames"
)
(
    _SOP_CLASS,
    _SOP_INSTANCE,
    _MODALITY,
    _POSITION,
    _INSTANCE_NUMBER,
    _ACQUISITION_NUMBER,
    _FRAME_COUNT,
) = _INSTANCE_TAGS
_MEDIA_SOP_INSTANCE = 0x00020003
_REQUIRED_TAGS = frozenset(
    (
        *_SHARED_TAGS,
        *_INSTANCE_TAGS,
        element_parser.MEDIA_SOP_CLASS,
        _MEDIA_SOP_INSTANCE,
        element_parser.TRANSFER_SYNTAX,
    )
)


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}"


def read_header(path: str) -> list[Frame] | Skipped:
    """The slices in a file, or why it has none. Never raises for what a file holds."""
    try:
        with open(path, "rb", buffering=0) as file:
            return _read_frames(path, file)
    except Exception as error:  # pydicom raises many types on a damaged value
        return Skipped(path, reason_for(error, "damaged header"))


def reason_for(error: Exception, otherwise: str) -> str:
    if isinstance(error, UnusableFileError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{UNREADABLE}: {error.strerror}"
    return f"{otherwise}: {' '.join(str(error).split())[:200] or type(error).__name__}"


def _read_frames(path: str, file: BinaryIO) -> list[Frame]:
    status = os.fstat(file.fileno())
    header = element_parser.read_elements(file, status.st_size, _REQUIRED_TAGS)
    values = header.values
    syntax = header.transfer_syntax
    frame_count = parse_integer(text(values.get(_FRAME_COUNT, b""))) or 1
    sop_class = _get_sop_class(values, frame_count)
    if sop_class not in CT_SOP_CLASSES:
        raise UnusableFileError(f"not a CT image: {uid.UID(sop_class).name or 'SOPClassUID is missing'}")
    if syntax not in READABLE_SYNTAXES:
        raise UnusableFileError(f"unsupported transfer syntax: {uid.UID(syntax).name}")
    if header.pixel_bytes is None:
        raise UnusableFileError("PixelData is missing")
    if syntax in JPEG_SYNTAXES and END_OF_IMAGE not in header.pixel_sample:
        raise UnusableFileError("truncated: the JPEG stream has no end marker")
    if not 0 < frame_count <= MAX_FRAMES:
        raise UnusableFileError(f"claims {frame_count} frames, and the limit is {MAX_FRAMES}")
    sop_uid = (
        text(values.get(_SOP_INSTANCE, b""))
        or text(values.get(_MEDIA_SOP_INSTANCE, b""))
        or str(name_based_uid("instance", ascii(header)))
    )
    compressed = syntax not in NATIVE_SYNTAXES
    checksum = None if compressed or syntax == element_parser.BIG_ENDIAN else zlib.crc32(header.pixel_sample)

    def create_frame(
        frame_number: int,
        position: str,
        instance_number: int,
        acquisition_number: str,
        acquisition: Acquisition,
    ) -> Frame:
        x, y, z = parse_numbers("ImagePositionPatient", position, 3)
        return Frame(
            path,
            stamp_of(status),
            frame_number,
            sop_uid,
            (x, y, z),
            instance_number,
            parse_integer(acquisition_number),
            compressed,
            checksum,
            acquisition,
        )

    if sop_class == uid.CTImageStorage:
        if frame_count > 1:
            raise UnusableFileError(f"claims {frame_count} frames, but a classic CT image has one")
        acquisition, pixel_format = _describe_raw(tuple(map(values.get, _SHARED_TAGS)), syntax)
        position = text(values.get(_POSITION, b""))
        instance_number = parse_integer(text(values.get(_INSTANCE_NUMBER, b"")))
        acquisition_number = text(values.get(_ACQUISITION_NUMBER, b""))
        frames = [create_frame(0, position, instance_number, acquisition_number, acquisition)]
        pixel_formats = [pixel_format]
    else:
        dataset = dcmread(path, stop_before_pixels=True, force=True)
        if len(dataset.get("PerFrameFunctionalGroupsSequence", ())) != frame_count:
            raise UnusableFileError(
                f"PerFrameFunctionalGroupsSequence does not describe {frame_count} frames"
            )
        frames = []
        pixel_formats = []
        for frame_number in range(1, frame_count + 1):
            view = classic_view(dataset, frame_number)
            acquisition, pixel_format = _describe(view, syntax)
            position = get_string(view, "ImagePositionPatient")
            acquisition_number = get_string(view, "AcquisitionNumber")
            frames.append(create_frame(frame_number, position, frame_number, acquisition_number, acquisition))
            pixel_formats.append(pixel_format)
    if not compressed:
        _check_native_pixels(file, header, acquisition, pixel_formats)
    return frames


def _get_sop_class(values: dict[int, bytes], frame_count: int) -> str:
    """Return the SOP class. An anonymiser that hashes or empties every UID leaves only Modality to tell it."""
    sop_class = text(values.get(_SOP_CLASS, b""))
    if sop_class in CT_SOP_CLASSES:
        return sop_class
    media_sop_class = text(values.get(element_parser.MEDIA_SOP_CLASS, b""))
    for candidate in (sop_class, media_sop_class):
        if candidate.startswith("1.2.840.10008."):
            return candidate
    if text(values.get(_MODALITY, b"")) == "CT":
        is_classic = frame_count == 1 and (_POSITION in values or _FRAME_COUNT not in values)
        return uid.CTImageStorage if is_classic else uid.EnhancedCTImageStorage
    return sop_class or media_sop_class


def _check_native_pixels(
    file: BinaryIO, header: Elements, acquisition: Acquisition, pixel_formats: list[PixelFormat]
) -> None:
    """Check the length of the pixel data in `file`, and that its middle frame is in HU."""
    frame_index = len(pixel_formats) // 2
    pixel_format = pixel_formats[frame_index]
    frame_bytes = acquisition.rows * acquisition.columns * pixel_format.bits_allocated // 8
    expected_bytes = len(pixel_formats) * frame_bytes
    if (header.pixel_bytes or 0) < expected_bytes:
        raise UnusableFileError(f"truncated: {header.pixel_bytes} of {expected_bytes} bytes of pixel data")
    if header.transfer_syntax not in LITTLE_ENDIAN_SYNTAXES:
        return
    if len(pixel_formats) > 1 or not is_typical_sample(header.pixel_sample, pixel_format):
        file.seek(header.pixel_offset + frame_index * frame_bytes)
        stored = pixel_format.unpack(file.read(frame_bytes))
        require_hounsfield_units(stored.reshape(acquisition.rows, acquisition.columns), pixel_format)


@lru_cache(maxsize=1024)
def _describe_raw(shared_values: tuple[bytes | None, ...], syntax: str) -> tuple[Acquisition, PixelFormat]:
    """The slices of a series repeat these bytes, so pydicom decodes them once a series."""
    return _describe(create_dataset(_SHARED_TAGS, shared_values, syntax), syntax)


def _describe(dataset: Dataset, syntax: str) -> tuple[Acquisition, PixelFormat]:
    image_type = tuple(term.strip() for term in get_string(dataset, "ImageType").upper().split("\\"))
    require_slice_in_hu(image_type, get_string(dataset, "RescaleType").upper())
    is_greyscale = get_string(dataset, "PhotometricInterpretation").startswith("MONOCHROME")
    if dataset.get("SamplesPerPixel", 1) != 1 or not is_greyscale:
        raise UnusableFileError(f"{NOT_HU}: PhotometricInterpretation is not greyscale")
    rows = int(get_number(dataset, "Rows"))
    columns = int(get_number(dataset, "Columns"))
    if not (0 < rows <= MAX_MATRIX and 0 < columns <= MAX_MATRIX):
        raise UnusableFileError(f"claims a {rows} x {columns} matrix, and the limit is {MAX_MATRIX} a side")
    pixel_format = PixelFormat.from_dataset(dataset)
    row_mm, column_mm = get_numbers(dataset, "PixelSpacing", 2)
    if min(row_mm, column_mm) <= 0:
        raise UnusableFileError("PixelSpacing is not positive")
    orientation = tuple(get_numbers(dataset, "ImageOrientationPatient", 6))
    if any(abs(math.hypot(*axis) - 1) > 0.05 for axis in (orientation[:3], orientation[3:])):
        raise UnusableFileError("ImageOrientationPatient is not two unit vectors")
    study_uid = get_string(dataset, "StudyInstanceUID")
    series_uid = get_string(dataset, "SeriesInstanceUID")
    series_qualifiers: tuple[str, ...] = ()
    if series_uid == study_uid or not _UNIQUE_UID.fullmatch(series_uid):
        identity = [get_string(dataset, keyword) for keyword in _SERIES_IDENTITY_KEYWORDS.split()]
        identity_uid = str(name_based_uid("series", ascii(identity)))
        series_qualifiers = (identity_uid,) if series_uid else ()
        series_uid = series_uid or identity_uid
    derivation = get_string(dataset, "DerivationDescription")
    acquisition = Acquisition(
        series_uid=series_uid,
        **PatientHeader.from_dataset(dataset)._asdict(),
        description=get_string(dataset, "SeriesDescription"),
        body_part=get_string(dataset, "BodyPartExamined"),
        manufacturer=get_string(dataset, "Manufacturer"),
        scanner_model=get_string(dataset, "ManufacturerModelName"),
        kernel=get_string(dataset, "ConvolutionKernel"),
        thickness_mm=get_optional_number(dataset, "SliceThickness"),
        kvp=get_optional_number(dataset, "KVP"),
        rows=rows,
        columns=columns,
        spacing_mm=(row_mm, column_mm),
        orientation=orientation,
        lossy=is_lossy(dataset, syntax),
        derived_by=derivation.split()[1].rstrip(":") if derivation.startswith(DERIVATION_PREFIX) else "",
        study_uid=study_uid,
        image_type=image_type,
        series_qualifiers=series_qualifiers,
    )
    return acquisition, pixel_format


def is_lossy(dataset: Dataset, syntax: str) -> bool:
    """Whether the pixels were ever compressed with loss. Only JPEG 2000 may claim that they were not."""
    claim = get_string(dataset, "LossyImageCompression")
    if syntax in _OPTIONALLY_LOSSY_SYNTAXES:
        return claim != "00"
    return claim == "01" or syntax in LOSSY_SYNTAXES
