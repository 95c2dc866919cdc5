"""CT files for images that no scanner made."""

from typing import NamedTuple

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian

from ldct_imaging.dicom.values import name_based_uid
from ldct_imaging.image import Pixels

_INTERCEPT_HU = -1024
_LEFT_EMPTY = (
    "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "ReferringPhysicianName", "StudyID",
    "AccessionNumber", "PositionReferenceIndicator", "AcquisitionNumber",
)  # fmt: skip


class SyntheticSeries(NamedTuple):
    patient: str
    description: str
    number: int
    pixel_mm: float
    thickness_mm: float = 3.0
    kernel: str = "STANDARD"
    body_part: str = "ABDOMEN"
    kvp: int = 120


def synthetic_slice(series: SyntheticSeries, index: int, z_mm: float, hu: Pixels) -> Dataset:
    """A valid axial CT image. Its UIDs follow from its series and index."""
    image = Dataset()
    for keyword in _LEFT_EMPTY:
        setattr(image, keyword, None)
    image.SOPClassUID = CTImageStorage
    image.SOPInstanceUID = name_based_uid("instance", repr(series), str(index))
    image.SeriesInstanceUID = name_based_uid("series", repr(series))
    image.StudyInstanceUID = name_based_uid("study", series.patient)
    image.FrameOfReferenceUID = name_based_uid("frame", series.patient)
    image.PatientID = image.PatientName = series.patient
    image.Modality, image.Manufacturer, image.ManufacturerModelName = "CT", "FedCT", "Synthetic"
    image.ImageType = ["ORIGINAL", "PRIMARY", "AXIAL"]
    image.SeriesDescription, image.SeriesNumber, image.InstanceNumber = (
        series.description,
        series.number,
        index + 1,
    )
    image.BodyPartExamined, image.PatientPosition = series.body_part, "HFS"
    image.ConvolutionKernel, image.KVP, image.SliceThickness = series.kernel, series.kvp, series.thickness_mm
    image.Rows, image.Columns = hu.shape
    image.PixelSpacing = [f"{series.pixel_mm:.6g}"] * 2
    corner_mm = [-(size - 1) * series.pixel_mm / 2 for size in reversed(hu.shape)]
    image.ImagePositionPatient = [f"{value:.3f}" for value in (*corner_mm, z_mm)]
    image.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
    image.SamplesPerPixel, image.PhotometricInterpretation = 1, "MONOCHROME2"
    image.BitsAllocated, image.BitsStored, image.HighBit, image.PixelRepresentation = 16, 16, 15, 1
    image.RescaleIntercept, image.RescaleSlope, image.RescaleType = _INTERCEPT_HU, 1, "HU"
    image.WindowCenter, image.WindowWidth = 40, 400
    image.add_new(
        "PixelData", "OW", np.rint(hu - _INTERCEPT_HU).clip(-(2**15), 2**15 - 1).astype("<i2").tobytes()
    )
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    return image
