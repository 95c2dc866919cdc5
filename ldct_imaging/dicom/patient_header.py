"""The attributes of a header that identify its patient."""

import struct
from collections.abc import Iterable
from typing import NamedTuple, Self

from pydicom import Dataset

from ldct_imaging.dicom.frames import Acquisition
from ldct_imaging.dicom.values import get_string, get_tags

PATIENT_TAGS = get_tags(
    """SpecificCharacterSet PatientID IssuerOfPatientID PatientName OtherPatientIDs OtherPatientIDsSequence
    OtherPatientNames PatientBirthName"""
)


class PatientHeader(NamedTuple):
    patient_id: str
    issuer: str
    patient_name: str
    other_patient_ids: tuple[str, ...] = ()
    other_patient_names: tuple[str, ...] = ()

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        return cls(
            get_string(dataset, "PatientID"),
            get_string(dataset, "IssuerOfPatientID"),
            get_string(dataset, "PatientName"),
            _split_values([get_string(dataset, "OtherPatientIDs"), *_list_sequence_ids(dataset)]),
            _split_values(
                get_string(dataset, keyword) for keyword in ("OtherPatientNames", "PatientBirthName")
            ),
        )

    @classmethod
    def from_acquisition(cls, acquisition: Acquisition) -> Self:
        return cls._make(getattr(acquisition, field) for field in cls._fields)


def _list_sequence_ids(dataset: Dataset) -> list[str]:
    try:
        return [get_string(item, "PatientID") for item in dataset.get("OtherPatientIDsSequence") or ()]
    except (
        OSError,
        ValueError,
        NotImplementedError,
        struct.error,
    ):  # an anonymiser overwrote the items with text
        return []


def _split_values(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(value.strip() for text in texts for value in text.split("\\") if value.strip("^ "))
