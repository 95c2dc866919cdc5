"""What distinguishes a derived series from its siblings."""

import uuid
from pathlib import Path

import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from pydicom.charset import convert_encodings, decode_bytes, encode_string

from ldct_core.errors import FedctError
from ldct_imaging.conversion.convert import convert
from ldct_imaging.dicom.derived import DENOISED_LABEL, Derivation
from ldct_imaging.dicom.description import append_label
from ldct_models.denoise import denoise_files, derivation_of
from tests.support.dicom_factories import create_item, set_raw_value
from tests.support.programs import validator_errors
from tests.support.scans import anatomy, ct, files_in, save

DERIVATION = Derivation("denoise", "no model", DENOISED_LABEL)
CONSTANT_UID = "1.2.826.0.1.3680043.8.498.1"


def copy_tree(directory: Path):
    return convert(
        directory / "in",
        directory / "out",
        DERIVATION,
        lambda _, sources: [source.image.hu for source in sources],
    )


def read_outputs(directory):
    return [pydicom.dcmread(path) for path in files_in(directory / "out")]


def get_released_series_uid(source_uid):
    """Return the derived series UID by the formula of the first release."""
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, f'series|denoise|no model|{source_uid}').int}"


def test_monoenergetic_image_keeps_its_type_and_gains_no_validator_error(tmp_path):
    dataset = ct(ImageType=["ORIGINAL", "PRIMARY", "AXIAL", "VMI", "ME70KEV"], MultienergyCTAcquisition="YES")
    dataset.MultienergyCTCharacteristicsSequence = create_item(MonoenergeticEnergyEquivalent=70.0)
    source_path = save(dataset, tmp_path / "in/a", uid.ImplicitVRLittleEndian)
    copy_tree(tmp_path)
    (output,) = read_outputs(tmp_path)
    assert output.ImageType == ["DERIVED", "SECONDARY", "AXIAL", "VMI", "ME70KEV"]
    assert output.MultienergyCTCharacteristicsSequence[0].MonoenergeticEnergyEquivalent == 70
    assert validator_errors(tmp_path / "out/a") <= validator_errors(source_path)


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian])
@pytest.mark.parametrize("is_undefined_length", [False, True])
def test_binary_values_and_ambiguous_vrs_survive_in_sequences(tmp_path, syntax, is_undefined_length):
    dataset = ct(CTDIvol=12.5, VOILUTSequence=create_item(), RealWorldValueMappingSequence=create_item())
    dataset.VOILUTSequence[0].add_new("LUTDescriptor", "SS", [2, -5, 16])
    dataset.VOILUTSequence[0].add_new("LUTData", "OW", b"\1\2\3\4")
    dataset["VOILUTSequence"].is_undefined_length = is_undefined_length
    dataset.RealWorldValueMappingSequence[0].add_new("RealWorldValueFirstValueMapped", "SS", -1024)
    save(dataset, tmp_path / "in/a", syntax)
    copy_tree(tmp_path)
    (output,) = read_outputs(tmp_path)
    assert output.CTDIvol == 12.5
    assert output.VOILUTSequence[0].LUTDescriptor == [2, -5, 16]
    assert output.VOILUTSequence[0].LUTData == b"\1\2\3\4"
    assert output.RealWorldValueMappingSequence[0].RealWorldValueFirstValueMapped == -1024


@pytest.mark.filterwarnings("ignore")
def test_text_in_a_wrong_character_set_keeps_its_bytes(tmp_path):
    description = "胸部平扫".encode("gbk")
    save(
        set_raw_value(ct(SpecificCharacterSet="ISO_IR 192"), "SeriesDescription", description),
        tmp_path / "in/a",
    )
    copy_tree(tmp_path)
    assert description + b" " + DENOISED_LABEL.encode() in (tmp_path / "out/a").read_bytes()


def test_long_descriptions_keep_their_ends_and_stay_distinct():
    descriptions = [
        b"Thorax Abdomen Pelvis portal venous phase 1.0 Br40",
        b"Thorax Abdomen Pelvis portal venous phase 3.0 Bl57",
        b"Thorax Abdomen Pelvis aortic venous phase 3.0 Bl57",
    ]
    labelled = [append_label(description, DENOISED_LABEL, b"") for description in descriptions]
    assert len(set(labelled)) == 3
    assert labelled[0].startswith(b"Thorax Abd")
    assert labelled[1].endswith(b"3.0 Bl57 " + DENOISED_LABEL.encode())


@pytest.mark.parametrize("character_set", ["ISO_IR 192", "GB18030", "\\ISO 2022 IR 87"])
@given(description=st.text("胸部造影相ab1", min_size=1, max_size=60))
def test_shortening_never_cuts_a_character(character_set, description):
    encodings = convert_encodings(character_set.split("\\"))
    labelled = append_label(encode_string(description, encodings), DENOISED_LABEL, character_set.encode())
    decoded = decode_bytes(labelled, encodings, set())
    assert len(labelled) <= 64
    assert decoded.endswith(f"{description[-1]} {DENOISED_LABEL}")
    assert set(decoded) <= set(f"{description}{DENOISED_LABEL}()0123456789abcdef")


def test_strengths_differ_in_description_and_series_number(identity, tmp_path):
    save(ct(description="Chest", series=3), tmp_path / "in/a")
    for strength in (1, 0.5):
        denoise_files(identity, tmp_path / "in", tmp_path / "out" / str(strength), strength=strength)
    assert [(output.SeriesDescription, output.SeriesNumber) for output in read_outputs(tmp_path)] == [
        (f"Chest x0.5 {DENOISED_LABEL}", 150003),
        (f"Chest {DENOISED_LABEL}", 1003),
    ]
    derivations = [derivation_of(identity, step / 1000) for step in range(1001)]
    assert len({derivation.series_number_offset for derivation in derivations}) == 1001
    assert len({derivation.label_prefix for derivation in derivations}) == 1001


def test_ordinary_source_keeps_its_released_series_uid_across_passes(tmp_path):
    for index in range(2):
        dataset = ct(anatomy(index), index=index, z=0, AcquisitionNumber=index + 1)
        save(dataset, tmp_path / "in" / str(index))
    assert len(copy_tree(tmp_path).series) == 2
    expected_uid = get_released_series_uid(dataset.SeriesInstanceUID)
    assert [output.SeriesInstanceUID for output in read_outputs(tmp_path)] == [expected_uid] * 2


@pytest.mark.parametrize("series_uid", ["", "1.2.3", CONSTANT_UID])
def test_patients_with_one_series_uid_get_two_derived_series(tmp_path, series_uid):
    for patient_index in range(2):
        dataset = ct(anatomy(patient_index), patient=f"P{patient_index}", SeriesInstanceUID=series_uid)
        save(dataset, tmp_path / "in" / f"case{patient_index}" / "a")
    copy_tree(tmp_path)
    assert len({output.SeriesInstanceUID for output in read_outputs(tmp_path)}) == 2
    assert copy_tree(tmp_path).already_done == 2


def test_placeholder_uids_differ_across_separate_runs(tmp_path):
    for patient in ("P0", "P1"):
        save(ct(patient=patient, SeriesInstanceUID="1.2.3"), tmp_path / patient / "in/a")
        copy_tree(tmp_path / patient)
    assert (
        read_outputs(tmp_path / "P0")[0].SeriesInstanceUID
        != read_outputs(tmp_path / "P1")[0].SeriesInstanceUID
    )


def test_released_output_of_a_placeholder_uid_is_replaced_only_for_its_own_patient(tmp_path):
    save(ct(SeriesInstanceUID="1.2.3"), tmp_path / "in/a")
    released_uid = get_released_series_uid("1.2.3")
    save(ct(patient="P2", SeriesInstanceUID=released_uid), tmp_path / "out/a")
    with pytest.raises(FedctError, match="did not come from this input"):
        copy_tree(tmp_path)
    save(ct(SeriesInstanceUID=released_uid), tmp_path / "out/a")
    assert copy_tree(tmp_path).written == 1


def test_binary_value_of_a_text_attribute_keeps_its_value(tmp_path):
    dataset = ct()
    dataset.add_new("XRayTubeCurrent", "US", 200)
    dataset.add_new("ReconstructionDiameter", "FD", 350.0)
    save(dataset, tmp_path / "in/a")
    copy_tree(tmp_path)
    (output,) = read_outputs(tmp_path)
    assert (output.XRayTubeCurrent, output.ReconstructionDiameter) == (200, 350)
