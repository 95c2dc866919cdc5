import struct
import tracemalloc
import zlib

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset, uid

from ldct_imaging.dicom import element_parser
from ldct_imaging.dicom.derived import encode
from ldct_imaging.dicom.frames import Skipped
from ldct_imaging.dicom.header import read_header
from tests.support.scans import anatomy, ct, enhanced, save

PIXEL_TAG = b"\xe0\x7f\x10\x00"


def reason(path):
    found = read_header(str(path))
    assert isinstance(found, Skipped)
    return found.reason


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "localizer"),
        ({"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]}, "dose or protocol screen"),
        ({"ImageType": ["DERIVED", "SECONDARY", "OTHER", "CT_SOM5 PROT"]}, "dose or protocol screen"),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage}, "Secondary Capture"),
        ({"SOPClassUID": uid.XRayRadiationDoseSRStorage, "PixelData": None}, "Dose SR"),
        ({"SOPClassUID": uid.MRImageStorage}, "MR Image"),
        ({"SOPClassUID": uid.RawDataStorage}, "Raw Data"),
        ({"RescaleType": "MGML"}, "not HU"),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "MAT_SPECIFIC"]}, "not HU"),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL"], "RescaleType": "US"}, "not HU"),
        ({"PhotometricInterpretation": "RGB", "SamplesPerPixel": 3}, "not HU"),
        ({"RescaleSlope": 0}, "RescaleSlope is 0"),
        ({"PixelSpacing": [0, 0]}, "PixelSpacing"),
        ({"PixelSpacing": 0.7}, "PixelSpacing should be 2 numbers"),
        ({"ImageOrientationPatient": [0] * 6}, "ImageOrientationPatient"),
        ({"NumberOfFrames": 2}, "classic CT image has one"),
        ({"Rows": 100}, "truncated"),
    ],
)
def test_what_is_not_a_slice_in_hu_is_named(tmp_path, tags, expected):
    assert expected in reason(save(ct(**tags), tmp_path / "a"))


@pytest.mark.parametrize(
    "keyword",
    [
        "ImagePositionPatient",
        "ImageOrientationPatient",
        "PixelSpacing",
        "RescaleSlope",
        "RescaleIntercept",
        "PixelData",
    ],
)
def test_a_missing_tag_is_named_and_never_invented(tmp_path, keyword):
    assert reason(save(ct(**{keyword: None}), tmp_path / "a")) == f"{keyword} is missing"


@pytest.mark.parametrize(
    ("tags", "expected"),
    [({"Rows": 65535, "Columns": 65535}, "limit is 2048"), ({"NumberOfFrames": 2**31 - 1}, "limit is 4096")],
)
def test_a_header_over_a_limit_is_refused_before_any_allocation(tmp_path, tags, expected):
    path = save(ct(**tags), tmp_path / "a")
    tracemalloc.start()
    found = reason(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert expected in found and peak < 2**20


def test_a_file_over_the_limit_is_refused(tmp_path):
    with save(ct(), tmp_path / "a").open("ab") as file:
        file.truncate(element_parser.MAX_FILE_BYTES + 1)
    assert "limit of 2 GiB" in reason(tmp_path / "a")


def test_an_element_that_claims_gigabytes_is_refused(tmp_path):
    content = encode(ct())
    at = content.index(PIXEL_TAG)
    (tmp_path / "a").write_bytes(
        content[:at] + struct.pack("<HH2sHL", 0x29, 0x10, b"OB", 0, 2**32 - 2) + content[at:]
    )
    assert "truncated" in reason(tmp_path / "a")


def test_a_deflate_bomb_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(element_parser, "MAX_INFLATED_BYTES", 2**20)
    content = save(ct(), tmp_path / "a", uid.DeflatedExplicitVRLittleEndian).read_bytes()
    meta_end = 144 + struct.unpack_from("<L", content, 140)[0]
    (tmp_path / "a").write_bytes(content[:meta_end] + zlib.compress(bytes(2**24), wbits=-15))
    assert "inflates to over the limit" in reason(tmp_path / "a")


def nested(depth):
    dataset = Dataset()
    dataset.PatientID = "inner"
    for _ in range(depth):
        dataset.is_undefined_length_sequence_item = True
        inner, dataset = dataset, Dataset()
        dataset.ReferencedStudySequence = [inner]
        dataset["ReferencedStudySequence"].is_undefined_length = True
    return dataset["ReferencedStudySequence"]


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_sequences_are_stepped_over_up_to_a_limit(tmp_path, syntax):
    dataset = ct()
    dataset.add(nested(element_parser.MAX_NESTING))
    dataset.add_new(0x00091001, "OB", bytes(50_000))
    (frame,) = read_header(str(save(dataset, tmp_path / "a", syntax)))
    assert frame.acquisition.patient_id == "P1"
    dataset.add(nested(element_parser.MAX_NESTING + 1))
    assert "nest deeper" in reason(save(dataset, tmp_path / "a"))


def test_names_are_decoded_by_their_character_set(tmp_path):
    dataset = ct(SpecificCharacterSet="ISO_IR 144", PatientName="Фантом^Один")
    assert read_header(str(save(dataset, tmp_path / "a")))[0].acquisition.patient_name == "Фантом^Один"


def test_enhanced_geometry_comes_from_functional_groups(tmp_path):
    frames = read_header(str(save(enhanced([anatomy()] * 3, [None] * 3), tmp_path / "a")))
    assert [(frame.number, frame.position_mm[2]) for frame in frames] == [(1, 0), (2, 2), (3, 4)]
    assert (frames[0].acquisition.kernel, frames[0].acquisition.thickness_mm) == ("B30f", 2)


@given(st.data())
def test_any_cut_file_is_skipped(tmp_path_factory, data):
    content = encode(ct(anatomy(shape=(8, 8))))
    path = tmp_path_factory.getbasetemp() / "cut"
    path.write_bytes(content[: data.draw(st.integers(0, len(content) - 1))])
    assert reason(path)


@pytest.mark.filterwarnings("ignore")
def test_no_damage_to_a_header_raises(tmp_path):
    content, rng = encode(ct(anatomy(shape=(8, 8)))), np.random.default_rng(0)
    kinds = set()
    for _ in range(500):
        damaged = bytearray(content)
        for at in rng.integers(128, len(content), 3):
            damaged[at] = rng.integers(256)
        (tmp_path / "a").write_bytes(damaged)
        kinds.add(type(read_header(str(tmp_path / "a"))))
    assert kinds == {list, Skipped}


@pytest.mark.filterwarnings("ignore")
def test_the_walk_agrees_with_pydicom_on_real_files(real_data):
    compared = 0
    for path in filter(lambda path: path.is_file(), real_data.rglob("*")):
        if not isinstance(frames := read_header(str(path)), Skipped):
            dataset = pydicom.dcmread(path, stop_before_pixels=True)
            assert frames[0].sop_uid == dataset.SOPInstanceUID
            assert frames[0].position_mm == tuple(dataset.ImagePositionPatient)
            assert frames[0].acquisition.patient_name == str(dataset.PatientName)
            assert frames[0].acquisition.rows == dataset.Rows
            compared += 1
    assert compared > 250
    assert "not HU" in reason(real_data / "formats/pydicom/eCT_Supplemental.dcm")
    assert "Process 6 and 8" in reason(next(real_data.glob("formats/cornerstone/*4.53.dcm")))
