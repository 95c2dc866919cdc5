"""Ordinary files whose headers deviate from the standard, and images that are not reconstructions."""

import shutil

import pydicom
import pytest
from pydicom import uid

from ldct_imaging.archive.scan import scan
from ldct_imaging.archive.selection import Rule, Selection
from ldct_imaging.dicom.header import read_header
from ldct_models.denoise import denoise_files
from tests.support.dicom_factories import compress_as_htj2k, create_item, set_raw_value
from tests.support.programs import validator_errors
from tests.support.scans import anatomy, ct, enhanced, files_in, image_of, plain_hu, save


def get_exclusion_reason(directory, dataset, *rules):
    save(dataset, directory / "a")
    (series,) = scan(directory, selection=Selection(rules=rules)).series
    return series.excluded


@pytest.mark.parametrize("unit", ["Houndsfield Unit", "Hounsfield units", "Housfield", "H.U.", "hu"])
def test_spellings_of_hounsfield_units_are_read(tmp_path, unit):
    dataset = ct(RescaleType=unit, ImageType=["DERIVED", "SECONDARY", "REFORMATTED", "AVERAGE"])
    assert get_exclusion_reason(tmp_path, dataset) == ""


@pytest.mark.parametrize("unit", ["HU_MOD", "Z_EFF", "ED", "PCT", "100ug/cm3", "UNITS"])
def test_other_units_are_skipped(tmp_path, unit):
    assert "not HU" in read_header(str(save(ct(RescaleType=unit), tmp_path / "a"))).reason


def test_decimal_commas_are_read_and_repaired_in_the_output(identity, tmp_path):
    dataset = ct()
    values = {
        "PixelSpacing": b"0,82\\0,82",
        "SliceThickness": b"2,5",
        "KVP": b"120,0",
        "RescaleIntercept": b"-1024,0",
        "ImagePositionPatient": b"-1,5\\2\\3,25",
        "ImageOrientationPatient": b"1,0,0,0,1,0",
    }
    for keyword, value in values.items():
        set_raw_value(dataset, keyword, value)
    (frame,) = read_header(str(save(dataset, tmp_path / "a")))
    acquisition = frame.acquisition
    assert (acquisition.spacing_mm, acquisition.thickness_mm, acquisition.kvp) == ((0.82, 0.82), 2.5, 120)
    assert frame.position_mm == (-1.5, 2, 3.25)
    denoise_files(identity, tmp_path / "a", tmp_path / "out")
    assert (plain_hu(tmp_path / "out/a") == anatomy()).all()
    assert denoise_files(identity, tmp_path / "a", tmp_path / "out").already_done == 1
    assert validator_errors(tmp_path / "out/a") <= validator_errors(save(ct(), tmp_path / "clean"))


def test_invalid_optional_number_is_absent_and_ambiguous_required_one_is_named(tmp_path):
    dataset = set_raw_value(ct(), "KVP", b"N/A")
    assert read_header(str(save(dataset, tmp_path / "a")))[0].acquisition.kvp is None
    set_raw_value(dataset, "PixelSpacing", b"0,8,0,8")
    assert "PixelSpacing should be 2 numbers" in read_header(str(save(dataset, tmp_path / "a"))).reason


@pytest.mark.parametrize(
    "values",
    [
        {"SOPClassUID": "1234567890123456"},
        {"SOPClassUID": ""},
        {"SOPInstanceUID": ""},
        {"SeriesInstanceUID": ""},
        dict.fromkeys(["SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"], ""),
    ],
)
def test_emptied_uids_still_give_each_series_and_instance(identity, tmp_path, values):
    (tmp_path / "in").mkdir()
    for series_number in (1, 2):
        for index in range(3):
            dataset = ct(anatomy(index), series=series_number, index=index, **values)
            del dataset.file_meta
            path = tmp_path / f"in/{series_number}-{index}"
            pydicom.dcmwrite(path, dataset, implicit_vr=False, little_endian=True)
    assert [len(series.frames) for series in scan(tmp_path / "in").series] == [3, 3]
    denoise_files(identity, tmp_path / "in", tmp_path / "out")
    outputs = [pydicom.dcmread(path) for path in files_in(tmp_path / "out")]
    assert len({output.SOPInstanceUID for output in outputs}) == 6
    assert len({output.SeriesInstanceUID for output in outputs}) == 2
    assert ("SourceImageSequence" in outputs[0]) == ("SOPInstanceUID" not in values)


def test_hashed_sop_class_of_another_modality_is_skipped(tmp_path):
    dataset = ct(SOPClassUID="1.2.3.4", Modality="MR")
    assert "not a CT image" in read_header(str(save(dataset, tmp_path / "a"))).reason


@pytest.mark.parametrize("syntax", [uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K])
def test_htj2k_syntaxes_reach_the_jpeg_2000_decoder(tmp_path, syntax):
    path = save(compress_as_htj2k(ct(PixelRepresentation=0), syntax), tmp_path / "a")
    assert read_header(str(path))[0].acquisition.lossy == (syntax == uid.HTJ2K)
    assert (image_of(path).hu == anatomy()).all()


@pytest.mark.parametrize(
    ("archive_format", "name"),
    [("zip", "zip"), ("tar", "tar"), ("gztar", "gzip"), ("bztar", "bzip2"), ("xztar", "xz")],
)
def test_archive_is_named_with_the_remedy(tmp_path, archive_format, name):
    save(ct(), tmp_path / "in/a")
    path = shutil.make_archive(tmp_path / "export", archive_format, tmp_path / "in")
    assert read_header(path).reason.startswith(f"a {name} archive; unpack it")


def test_legacy_converted_attributes_are_read_and_written(identity, tmp_path):
    dataset = enhanced([anatomy()] * 2, [None] * 2)
    dataset.SOPClassUID = uid.LegacyConvertedEnhancedCTImageStorage
    (shared,) = dataset.SharedFunctionalGroupsSequence
    del shared.CTReconstructionSequence
    shared.UnassignedSharedConvertedAttributesSequence = create_item(
        KVP=120, ConvolutionKernel="D45f", PatientID="stale", ImageType=["DERIVED", "PRIMARY", "AXIAL", "MIP"]
    )
    for index, groups in enumerate(dataset.PerFrameFunctionalGroupsSequence):
        groups.UnassignedPerFrameConvertedAttributesSequence = create_item(XRayTubeCurrent=100 + index)
    acquisition = read_header(str(save(dataset, tmp_path / "a")))[0].acquisition
    assert (acquisition.kernel, acquisition.kvp, acquisition.patient_id) == ("D45f", 120, "P1")
    denoise_files(identity, tmp_path / "a", tmp_path / "out")
    output = pydicom.dcmread(files_in(tmp_path / "out")[1])
    assert (output.ConvolutionKernel, output.KVP, output.XRayTubeCurrent) == ("D45f", 120, 101)
    assert output.ImageType[3] == "MIP"


@pytest.mark.parametrize(
    ("later_values", "expected"),
    [
        ("AXIAL\\CT_SOM5 MIP", "projection"),
        ("AXIAL\\CSA MIP THIN", "projection"),
        ("REFORMATTED\\MIN IP", "projection"),
        ("MINIP", "projection"),
        ("AXIAL\\CT_SOM5 MON", "monitoring"),
        ("AXIAL\\SUBTRACTION", "subtraction"),
        ("AXIAL\\CT_SOM5 SPI\\DE_VNC", "virtual non-contrast"),
        ("AXIAL\\MAT_REMOVED", "virtual non-contrast"),
    ],
)
def test_special_image_types_are_not_trained_on_whatever_the_rules(tmp_path, later_values, expected):
    dataset = ct(ImageType=f"DERIVED\\PRIMARY\\{later_values}")
    assert expected in get_exclusion_reason(tmp_path, dataset, Rule(use=True))


@pytest.mark.parametrize("term", ["CT_SOM5 SPI", "HELIX", "ADD", "VMI", "GSI MONO", "AVERAGE"])
def test_ordinary_image_types_are_trained_on(tmp_path, term):
    assert get_exclusion_reason(tmp_path, ct(ImageType=["ORIGINAL", "PRIMARY", "AXIAL", term])) == ""


def test_enhanced_projection_is_recognised_by_its_technique(tmp_path):
    dataset = enhanced([anatomy()], [None])
    dataset.VolumeBasedCalculationTechnique = "MIN_IP"
    assert "projection" in get_exclusion_reason(tmp_path, dataset)


@pytest.mark.parametrize(
    ("description", "is_excluded"),
    [
        ("Lung 10mm MIP", True),
        ("LungMIP", True),
        ("Water(Iodine)", True),
        ("Z Effective", True),
        ("Abdomen oral water, iodine IV", False),
        ("ax_minIP5", True),
        ("PreMonitoring 10.0 B30s", True),
        ("Smart Prep Series", True),
        ("Abdomen VNC 3.0 Qr40", True),
        ("Lung Subtraction", True),
        ("CTA bolus tracking 1.0", False),
        ("Subclavian 1.0", False),
        ("Vue axiale", False),
        ("Mono 70 keV", False),
    ],
)
def test_description_marks_a_special_image(tmp_path, description, is_excluded):
    assert bool(get_exclusion_reason(tmp_path, ct(description=description))) == is_excluded


def test_only_a_rule_that_names_the_kind_overrides_a_description(tmp_path):
    dataset = ct(description="Chest, source for MIP")
    assert "by its description" in get_exclusion_reason(
        tmp_path, dataset, Rule(description="Chest*", use=True)
    )
    assert get_exclusion_reason(tmp_path, dataset, Rule(description="*source for MIP", use=True)) == ""


@pytest.mark.parametrize(
    ("pattern", "is_match"),
    [
        ("vmi", True),
        ("ORIGINAL\\*\\VMI", True),
        ("original/primary/*", True),
        ("VM", False),
        ("DERIVED*", False),
    ],
)
def test_rule_matches_image_type(tmp_path, pattern, is_match):
    dataset = ct(ImageType=["ORIGINAL", "PRIMARY", "AXIAL", "VMI"])
    assert bool(get_exclusion_reason(tmp_path, dataset, Rule(image_type=pattern, use=False))) == is_match
