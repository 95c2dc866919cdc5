import os

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from ldct_core.errors import FedctError
from ldct_imaging.acquisition.scan_range import ScanRange
from ldct_imaging.archive.scan import scan
from ldct_imaging.dicom.frames import Skipped
from ldct_imaging.dicom.header import read_header
from ldct_imaging.dicom.reader import Reader
from ldct_models.denoise import denoise_files
from ldct_models.evaluate import evaluate
from ldct_models.model_file import load_model
from tests.support.federation import write_model
from tests.support.programs import validator_errors
from tests.support.scans import (
    anatomy,
    ct,
    enhanced,
    files_in,
    plain_hu,
    save,
    with_stored,
    write_pair,
    write_series,
)


def denoised(model, dataset, tmp_path, syntax=None, **options):
    denoise_files(model, save(dataset, tmp_path / "in" / "a.dcm", syntax), tmp_path / "out", **options)
    return pydicom.dcmread(tmp_path / "out" / "a.dcm")


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_the_derived_header(model, tmp_path, syntax):
    source = ct(
        description="x" * 64, SpecificCharacterSet="ISO_IR 100", PatientName="Fantôme", XRayTubeCurrent=200
    )
    source.ImagePositionPatient = ["-1.2500000e1", "+3.0", "0.10"]
    source.add_new("LargestImagePixelValue", "SS", 5)
    source.IconImageSequence = source.DigitalSignaturesSequence = [Dataset()]
    source.ProcedureCodeSequence = [Dataset()]
    source.ProcedureCodeSequence[0].CodeMeaning = "Thorax à faible dose"
    for holder in (source, source.ProcedureCodeSequence[0]):
        holder.private_block(0x29, "MAKER", create=True).add_new(1, "LO", "stale")
    result = denoised(model, source, tmp_path, syntax)

    assert (result.SOPClassUID, result.file_meta.TransferSyntaxUID) == (
        uid.CTImageStorage,
        uid.ExplicitVRLittleEndian,
    )
    assert result.file_meta.MediaStorageSOPInstanceUID == result.SOPInstanceUID
    for keyword in ("SOPInstanceUID", "SeriesInstanceUID", "SeriesNumber"):
        assert result[keyword].value != source[keyword].value
    for keyword in ("PatientName", "PatientID", "StudyInstanceUID", "FrameOfReferenceUID", "XRayTubeCurrent"):
        assert result[keyword].value == source[keyword].value
    content = (tmp_path / "out" / "a.dcm").read_bytes()
    assert b"-1.2500000e1\\+3.0\\0.10" in content and "Fantôme".encode("latin-1") in content
    assert result.ProcedureCodeSequence[0].CodeMeaning == "Thorax à faible dose"
    assert result.ImageType == ["DERIVED", "SECONDARY", "AXIAL"]
    assert result.SourceImageSequence[0].ReferencedSOPInstanceUID == source.SOPInstanceUID
    assert model.sha256 in result.DerivationDescription
    assert result.ContributingEquipmentSequence[0].Manufacturer == "FedCT"
    assert result.SeriesDescription.endswith("denoised, research use") and len(result.SeriesDescription) <= 64
    assert not {"LargestImagePixelValue", "IconImageSequence", "DigitalSignaturesSequence"} & set(
        result.dir()
    )
    assert not any(element.is_private for element in result.iterall())


def test_uids_repeat_for_a_retry_and_differ_for_anything_else(model, identity, tmp_path):
    runs = [(model, 1), (model, 1), (model, 0.5), (model, 0.5000001), (identity, 1)]
    results = [
        denoised(one, ct(), tmp_path / str(n), strength=strength) for n, (one, strength) in enumerate(runs)
    ]
    for keyword in ("SOPInstanceUID", "SeriesInstanceUID"):
        uids = [result[keyword].value for result in results]
        assert uids[0] == uids[1] and len(set(uids)) == 4 and all(one.is_valid for one in uids)


@given(
    shape=st.tuples(st.integers(1, 21), st.integers(1, 21)),
    slope=st.sampled_from(["1", "0.5", "2.0002442", "0.1"]),
    intercept=st.sampled_from([0, -1000, -1024, -8192]),
    bits=st.sampled_from([12, 13, 16]),
    signed=st.booleans(),
)
def test_a_model_that_changes_nothing_returns_every_stored_value(
    identity, tmp_path_factory, shape, slope, intercept, bits, signed
):
    stored = np.random.default_rng(0).integers(2**bits, size=shape) - signed * 2 ** (bits - 1)
    tags = {"RescaleSlope": slope, "RescaleIntercept": intercept, "PixelRepresentation": int(signed)}
    source = with_stored(ct(np.zeros(shape), BitsStored=bits, HighBit=bits - 1, **tags), stored)
    result = denoised(identity, source, tmp_path_factory.mktemp("identity"))
    assert (result.pixel_array == stored).all()
    assert (result.RescaleSlope, result.RescaleIntercept) == (source.RescaleSlope, intercept)


def test_values_are_rounded_and_clipped_and_never_land_on_padding(tmp_path):
    source = with_stored(ct(np.zeros((1, 5)), BitsStored=12, HighBit=11, PixelRepresentation=0), [[9] * 5])
    source.add_new("PixelPaddingValue", "US", 24)
    with Reader() as reader:
        read = reader.read(read_header(str(save(source, tmp_path / "a")))[0])
    assert read.to_stored(np.array([[-5000, 9000, 0.6, -0.6, -1000]], np.float32)).tolist() == [
        [0, 4095, 1025, 1023, 9]
    ]


@pytest.mark.parametrize("shape", [(256, 256), (768, 768), (1024, 1024), (101, 333)])
def test_any_matrix(model, tmp_path, shape):
    hu = anatomy(shape=shape)
    result = denoised(model, ct(hu), tmp_path).pixel_array - 1024
    assert result.shape == shape and (result == np.rint(model.denoise(hu))).all() and (result != hu).any()


def test_strength_scales_the_correction(model):
    hu = anatomy()
    assert (model.denoise(hu, strength=0) == hu).all()
    assert np.allclose(model.denoise(hu, strength=0.5), (hu + model.denoise(hu)) / 2, atol=1e-3)
    for wrong in (-0.1, 1.1, float("nan")):
        with pytest.raises(FedctError, match="strength"):
            model.denoise(hu, strength=wrong)


def test_files_reach_the_model_in_batches_of_its_preferred_size(model, tmp_path, monkeypatch):
    write_series(tmp_path / "in", 5)
    batch_sizes = []
    predict = model.predictor.predict

    def record_batch(slices):
        batch_sizes.append(len(slices))
        return predict(slices)

    monkeypatch.setattr(model.predictor, "batch_pixels", 3 * 64**2)
    monkeypatch.setattr(model.predictor, "predict", record_batch)
    denoise_files(model, tmp_path / "in", tmp_path / "out", strength=0.5)
    assert sorted(batch_sizes) == [2, 3]
    for index, path in enumerate(files_in(tmp_path / "out")):
        assert abs(plain_hu(path) - model.denoise(anatomy(index), strength=0.5)).max() < 1


def test_enhanced_frames_become_valid_classic_images(identity, tmp_path):
    slices = [anatomy(seed) for seed in range(3)]
    denoise_files(identity, save(enhanced(slices, [0, None, -2000]), tmp_path / "a"), tmp_path / "out")
    paths = files_in(tmp_path / "out")
    assert [plain_hu(path).tolist() for path in paths] == [hu.tolist() for hu in slices]
    results = list(map(pydicom.dcmread, paths))
    assert [result.SourceImageSequence[0].ReferencedFrameNumber for result in results] == [1, 2, 3]
    assert len({result.SOPInstanceUID for result in results}) == 3
    assert not set().union(*map(validator_errors, paths))


def test_reformats_and_lossy_images_are_denoised_with_their_history(model, tmp_path):
    history = {"LossyImageCompression": "01", "LossyImageCompressionRatio": 10}
    result = denoised(model, ct(ImageOrientationPatient=[1, 0, 0, 0, 0, -1], **history), tmp_path)
    assert (result.LossyImageCompression, result.LossyImageCompressionRatio) == ("01", 10)


def test_our_output_is_neither_trained_on_nor_denoised_again(model, tmp_path):
    write_pair(tmp_path / "data")
    denoise_files(model, tmp_path / "data" / "low", tmp_path / "data" / "low copy")
    archive = scan(tmp_path / "data")
    assert len(archive.slice_pairs) == 4
    assert sorted(series.excluded for series in archive.series) == ["", "", "denoised by FedCT"]
    again = denoise_files(model, tmp_path / "data", tmp_path / "again")
    assert (again.written, len(again.skipped)) == (8, 4)
    with pytest.raises(FedctError, match="already the result"):
        denoise_files(model, tmp_path / "again", tmp_path / "twice")
    assert not (tmp_path / "twice").exists()


def test_an_interrupted_run_resumes(model, tmp_path):
    write_series(tmp_path / "in", 30)

    def interrupt(stage, done, total):
        if stage == "Writing slices" and done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        denoise_files(model, tmp_path / "in", tmp_path / "out", progress=interrupt)
    first = files_in(tmp_path / "out")
    first[0].write_bytes(b"")  # as after a power cut
    (tmp_path / "out" / ".0.fedct-partial").write_bytes(b"half")
    resumed = denoise_files(model, tmp_path / "in", tmp_path / "out")
    assert resumed.already_done == len(first) - 1 and 0 < resumed.written == 30 - resumed.already_done < 30
    denoise_files(model, tmp_path / "in", tmp_path / "whole")
    assert [path.read_bytes() for path in files_in(tmp_path / "out")] == [
        path.read_bytes() for path in files_in(tmp_path / "whole")
    ]


def test_a_source_that_changed_is_done_again(model, tmp_path):
    before = denoised(model, ct(anatomy(1)), tmp_path)
    os.utime(tmp_path / "out" / "a.dcm", (0, 0))
    assert denoised(model, ct(anatomy(2)), tmp_path).SOPInstanceUID != before.SOPInstanceUID


def test_nothing_foreign_is_ever_overwritten(model, identity, tmp_path):
    write_series(tmp_path / "in")
    denoise_files(identity, tmp_path / "in", tmp_path / "earlier")
    before = {path: path.read_bytes() for path in files_in(tmp_path)}
    for source, output in (("in", "in"), ("in/0.dcm", "in"), ("in", "earlier"), ("in", "in/0.dcm")):
        with pytest.raises(FedctError):
            denoise_files(model, tmp_path / source, tmp_path / output)
    assert {path: path.read_bytes() for path in files_in(tmp_path)} == before


def test_a_bad_file_is_named_and_the_rest_is_written(model, tmp_path):
    write_series(tmp_path / "in", 3)
    bad = ct(index=9)
    bad.PixelData = encapsulate([bytes(100)])
    save(bad, tmp_path / "in" / "bad.dcm", uid.RLELossless)
    result = denoise_files(model, tmp_path / "in", tmp_path / "out")
    assert (result.written, result.failed) == (3, 1) and result.skipped[0].path.endswith("bad.dcm")
    assert "undecodable" in scan(tmp_path / "in", pixels=True).skipped[0].reason


def test_a_series_outside_the_training_range_is_flagged(tmp_path):
    scans = ScanRange(kernels=("standard",), pixel_mm=("0.6-0.8",), thickness_mm=("2-4",))
    model = load_model(write_model(tmp_path / "model", scans=scans))
    write_series(tmp_path / "in" / "usual", 1)
    write_series(tmp_path / "in" / "lung", 1, series=2, ConvolutionKernel="LUNG")
    (warning,) = denoise_files(model, tmp_path / "in", tmp_path / "out").warnings
    assert "LUNG is very sharp" in warning


def test_evaluate_scores_the_input_as_published(identity, real_data):
    evaluation = evaluate(identity, real_data / "mayo/L192")
    assert (evaluation.slices, round(evaluation.input.psnr, 2)) == (11, 26.11)
    assert evaluation.output == evaluation.input


@pytest.mark.filterwarnings("ignore")
def test_every_lossless_syntax_gives_identical_pixels(model, real_data, tmp_path):
    outputs = []
    for suffix in ("1.2", "1.2.1", "1.2.1.99", "1.2.2", "1.2.5", "4.57", "4.70", "4.80", "4.90"):
        denoise_files(model, next(real_data.glob(f"formats/cornerstone/*.{suffix}.dcm")), tmp_path / suffix)
        outputs.append(pydicom.dcmread(files_in(tmp_path / suffix)[0]).PixelData)
    assert len(outputs) == 9 and len(set(outputs)) == 1


@pytest.mark.filterwarnings("ignore")
def test_real_files_come_back_exactly_and_gain_no_validator_error(identity, real_data, tmp_path):
    sources = [
        path for path in files_in(real_data / "formats") if not isinstance(read_header(str(path)), Skipped)
    ]
    sources += {
        path.parent: path
        for path in files_in(real_data)
        if path.suffix in (".IMA", ".dcm") and "formats" not in path.parts
    }.values()
    assert len(sources) > 45
    for index, path in enumerate(sources):
        denoise_files(identity, path, tmp_path / str(index))
        (output,) = files_in(tmp_path / str(index))
        if not path.name.endswith("4.51.dcm"):  # which pydicom alone cannot read
            assert (plain_hu(output) == plain_hu(path)).all(), path
        assert validator_errors(output) <= validator_errors(path), path
