"""Turn the sinogram files of a tree into CT images."""

from collections.abc import Callable, Sequence
from pathlib import Path

from ldct_core.progress import Progress
from ldct_imaging.conversion.channels import by_channel, write_channels
from ldct_imaging.conversion.convert import Conversion
from ldct_imaging.dicom.derived import SERIES_NUMBER_STEP, Derivation, encode
from ldct_imaging.dicom.frames import Frame, Skipped
from ldct_imaging.dicom.reader import Reader
from ldct_imaging.dicom.synthetic import SyntheticSeries, synthetic_slice
from ldct_imaging.dicom.values import name_based_uid
from ldct_imaging.errors import UnusableFileError
from ldct_imaging.image import Pixels
from ldct_imaging.sinogram import Sinogram, SinogramHeader, read_catalogued


def write_reconstructions(
    conversion: Conversion,
    source: Path,
    output: Path,
    derivation: Derivation,
    energies: Sequence[str],
    reconstruct: Callable[[Sinogram], Pixels],
    *,
    workers: int,
    progress: Progress,
) -> Conversion:
    """For the series of `conversion`. `reconstruct` gives (energies, matrix, matrix) in HU."""
    derivations = by_channel(derivation, output, energies)
    numbers = {frame: number for series in conversion.series for number, frame in enumerate(series.frames)}

    def make(frame: Frame) -> list[bytes] | Skipped:
        try:
            sinogram = read_catalogued(frame)
            if len(sinogram.integrals) != len(energies):
                raise UnusableFileError(
                    f"it has {len(sinogram.integrals)} energies, and this takes {len(energies)}"
                )
            images = reconstruct(sinogram)
        except UnusableFileError as error:
            return Skipped(frame.path, str(error))
        return [
            _encoded(frame, sinogram.header, index + 1, numbers[frame], step, hu)
            for index, (step, hu) in enumerate(zip(derivations.values(), images, strict=True))
        ]

    with Reader(workers=workers) as reader:
        return write_channels(conversion, source, list(numbers), derivations, make, reader, progress)


def _encoded(
    frame: Frame, header: SinogramHeader, series: int, index: int, step: Derivation, hu: Pixels
) -> bytes:
    series_number = series + step.series_number_offset - SERIES_NUMBER_STEP
    described = SyntheticSeries(
        header.patient,
        step.label_prefix + step.label,
        series_number,
        header.pixel_mm,
        kernel="RAMP",
        body_part="",
    )
    image = synthetic_slice(described, index, header.z_mm, hu)
    image.SpecificCharacterSet = "ISO_IR 192"
    image.SeriesInstanceUID = step.series_uid(frame)
    image.SOPInstanceUID = name_based_uid(image.SeriesInstanceUID, frame.sop_uid)
    image.StudyInstanceUID = name_based_uid("study", frame.acquisition.series_uid)
    image.FrameOfReferenceUID = name_based_uid("frame", frame.acquisition.series_uid)
    image.ImageType, image.DerivationDescription = ["DERIVED", "SECONDARY", "AXIAL"], step.description
    image.SliceThickness, image.KVP = header.thickness_mm and f"{header.thickness_mm:.6g}", None
    image.PatientName = image.PatientPosition = image.Laterality = None
    del image.ManufacturerModelName, image.BodyPartExamined
    return encode(image)
