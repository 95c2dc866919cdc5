"""One slice's projections with their geometry, and the NumPy file that holds them. Loads without torch."""

import hashlib
import io
import os
import zipfile
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import ConfigDict, Field, field_validator, model_validator

from ldct_core.deterministic import digest
from ldct_core.errors import FedctError
from ldct_core.settings import Settings, require_format
from ldct_imaging.dicom.frames import Acquisition, Frame, Skipped
from ldct_imaging.dicom.header import MAX_MATRIX, reason_for, stamp_of
from ldct_imaging.errors import UnusableFileError
from ldct_imaging.image import Mask, Pixels, circle

SUFFIX = ".npz"
MAX_SIDE = 4096
MAX_INTEGRAL = 30

_MAX_BYTES = 2**28
_MAX_VALUES = 16
_FEWEST_PIXELS = 4
_Length = Annotated[float, Field(ge=1e-3, le=1e4)]


class SinogramHeader(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    format_version: Literal[1] = 1
    patient: str = Field(pattern=r"^[^\x00-\x1f\\]{1,64}$")
    z_mm: float = Field(ge=-1e5, le=1e5)
    thickness_mm: _Length | None = None
    detector_mm: _Length
    source_mm: _Length | None = None
    matrix: int = Field(ge=1, le=MAX_MATRIX)
    pixel_mm: _Length
    water_per_mm: tuple[Annotated[float, Field(ge=0.005, le=0.1)], ...] = Field(min_length=1, max_length=2)

    @model_validator(mode="before")
    @classmethod
    def _however_numpy_saved_them(cls, values: dict[str, Any]) -> dict[str, Any]:
        """A number may have been saved in an array of one, and the other way round."""
        flat = {key: np.ravel(value).tolist() for key, value in values.items()}
        return {key: one[0] if len(one) == 1 and key != "water_per_mm" else one for key, one in flat.items()}

    @field_validator("water_per_mm")
    @classmethod
    def _low_energy_first(cls, water: tuple[float, ...]) -> tuple[float, ...]:
        if water[0] < water[-1]:
            raise ValueError("the low energy, at which water attenuates more, comes first")
        return water

    @model_validator(mode="after")
    def _source_is_outside(self) -> Self:
        if self.source_mm is not None and self.matrix * self.pixel_mm / 2**0.5 >= self.source_mm:
            raise ValueError("the image of matrix x pixel_mm reaches the source at source_mm")
        return self


class Sinogram(NamedTuple):
    header: SinogramHeader
    integrals: Pixels
    """(energies, views, detectors)."""
    reference: Pixels | None = None
    """The same rays with little or no noise."""

    @property
    def in_view(self) -> Mask:
        """The pixels of its images that every view sees."""
        header, reach_mm = self.header, self.integrals.shape[-1] * self.header.detector_mm / 2
        if header.source_mm:
            reach_mm = header.source_mm * np.sin(reach_mm / header.source_mm)
        return circle((header.matrix,) * 2, reach_mm / header.pixel_mm)

    def encode(self) -> bytes:
        values = self.header.model_dump() | {"sinogram": self.integrals, "reference": self.reference}
        given: dict[str, Any] = {key: one for key, one in values.items() if one is not None}
        np.savez(buffer := io.BytesIO(), **given)
        return buffer.getvalue()


def read_sinogram(path: str) -> Sinogram:
    """Raises `UnusableFileError`, whatever is wrong with the file. Nothing is unpickled."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_BYTES:
                raise UnusableFileError(f"over the limit of {_MAX_BYTES // 2**20} MiB for a sinogram")
        with np.load(path, allow_pickle=False) as file:
            return _checked(dict(file))
    except Exception as error:  # zipfile and numpy raise many types on a damaged file
        raise UnusableFileError(reason_for(error, "not a sinogram file")) from error


def read_catalogued(frame: Frame) -> Sinogram:
    """Another file may have taken its name since, and with it another patient."""
    sinogram = read_sinogram(frame.path)
    if _content_uid(sinogram) != frame.sop_uid:
        raise UnusableFileError("changed since it was catalogued")
    return sinogram


def _content_uid(sinogram: Sinogram) -> str:
    return digest((sinogram.header.model_dump_json(), hashlib.sha256(sinogram.integrals.data).digest())).hex()


def _checked(values: dict[str, Any]) -> Sinogram:
    if "sinogram" not in values:
        raise FedctError("it has no array 'sinogram'")
    arrays = {name: values.pop(name) for name in ("sinogram", "reference") if name in values}
    if large := [key for key, value in values.items() if np.size(value) > _MAX_VALUES]:
        raise FedctError(f"there is no array '{large[0]}' in the format")
    values = {key: np.asarray(value).tolist() for key, value in values.items()}
    require_format(values, 1, source="it")
    header = SinogramHeader.checked(values, source="its values")
    shape = np.array(arrays["sinogram"], ndmin=3, copy=None).shape
    if (
        len(shape) != 3
        or shape[0] != len(header.water_per_mm)
        or not 2 <= min(shape[1:]) <= max(shape) <= MAX_SIDE
    ):
        raise FedctError(
            f"'sinogram' is {shape}, and must be (energies, views, detectors), with a water_per_mm for each energy "
            f"and from 2 to {MAX_SIDE} views and detectors"
        )
    if header.source_mm and shape[2] * header.detector_mm >= np.pi * header.source_mm:
        raise FedctError("its fan opens by 180 degrees or more")
    if shape[2] * header.detector_mm < _FEWEST_PIXELS * header.pixel_mm:
        raise FedctError(
            f"its detectors span under {_FEWEST_PIXELS} pixels; detector_mm and pixel_mm are in mm"
        )
    for name, array in arrays.items():
        if array.shape != arrays["sinogram"].shape:
            raise FedctError(f"'{name}' is {array.shape}, unlike 'sinogram'")
        if array.dtype.kind != "f" or not (np.abs(array) <= MAX_INTEGRAL).all():
            raise FedctError(
                f"'{name}' must hold line integrals, not counts: finite floats up to {MAX_INTEGRAL}"
            )
    return Sinogram(
        header, *(np.ascontiguousarray(one, np.float32).reshape(shape) for one in arrays.values())
    )


def catalogue_sinogram(path: str) -> list[Frame] | Skipped:
    """As a frame, so that patients, splits and opt-outs treat it as they do an image. A folder is a series."""
    try:
        stamp, sinogram = stamp_of(os.stat(path)), read_sinogram(path)
    except (UnusableFileError, OSError) as error:
        return Skipped(path, reason_for(error, ""))
    header, integrals, reference = sinogram
    energies, views, detectors = integrals.shape
    is_pair = energies == 2 and reference is not None
    acquisition = Acquisition(
        series_uid=digest((os.path.dirname(path), header.patient, header.matrix, header.pixel_mm)).hex(),
        issuer="",
        patient_id=header.patient,
        patient_name="",
        description=f"{'dual-energy ' * (energies == 2)}sinograms{' with a reference' * is_pair}",
        body_part="",
        manufacturer="",
        scanner_model="",
        kernel="",
        thickness_mm=header.thickness_mm,
        kvp=None,
        rows=views,
        columns=detectors,
        spacing_mm=(header.pixel_mm, header.pixel_mm),
        orientation=(1, 0, 0, 0, 1, 0),
        lossy=False,
        derived_by="",
        sinogram="pair" if is_pair else "dual" if energies == 2 else "single",
    )
    return [
        Frame(path, stamp, 0, _content_uid(sinogram), (0, 0, header.z_mm), 0, 0, False, None, acquisition)
    ]
