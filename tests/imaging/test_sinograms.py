"""The sinogram file, and the way from it to images."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pydicom import dcmread

from ldct_client.data.patient_splits import extend_splits
from ldct_core.errors import FedctError
from ldct_imaging.archive.scan import scan
from ldct_imaging.archive.selection import Selection
from ldct_imaging.archive.slice_loading import read_sinogram_pair
from ldct_imaging.conversion.sparse_view import write_sparse_view
from ldct_imaging.errors import UnusableFileError
from ldct_imaging.image import Image
from ldct_imaging.lower_dose import lower_dose
from ldct_imaging.physics.geometry import Geometry
from ldct_imaging.physics.projector import projector_for
from ldct_imaging.physics.reconstruction import few_views, reconstruct
from ldct_imaging.sinogram import read_sinogram
from ldct_models.baselines import BASELINES, load_restorer
from ldct_models.data.kinds import pools
from ldct_models.denoise import denoise_files
from ldct_models.evaluate import evaluate
from ldct_models.evaluation.comparison import compare
from ldct_models.model_file import load_model
from tests.support.every_kind import write_sinograms
from tests.support.federation import write_model
from tests.support.programs import validator_errors
from tests.support.scans import anatomy, ct, files_in, image_of, save, write_alone, write_pair

PWLS = BASELINES["pwls-sinogram"]
CHORDS_MM = 2 * np.sqrt(np.clip(20**2 - (np.arange(64) - 31.5) ** 2, 0, None))
EXACT = np.array([0.022, 0.018])[:, None, None] * np.tile(CHORDS_MM, (90, 1))
NOISY = EXACT + np.random.default_rng(0).normal(0, 0.01, EXACT.shape)
DISC = {
    "sinogram": NOISY,
    "reference": EXACT,
    "patient": "Müller 7",
    "z_mm": 12.5,
    "detector_mm": 1,
    "matrix": 64,
    "pixel_mm": 1.0,
    "water_per_mm": [0.022, 0.018],
}


def write(path, save=np.savez, **changes):
    path.parent.mkdir(parents=True, exist_ok=True)
    save(path, **{key: one for key, one in (DISC | changes).items() if one is not None})
    return str(path)


def test_a_disc_of_water_becomes_valid_images_of_zero_hu(tmp_path):
    write(tmp_path / "in" / "a.npz")
    assert denoise_files(PWLS, tmp_path / "in", tmp_path / "out").written == 1
    assert denoise_files(PWLS, tmp_path / "in", tmp_path / "out").already_done == 1
    high, low = files_in(tmp_path / "out")
    for path in (high, low):
        hu, header = image_of(path).hu, dcmread(path)
        assert abs(hu[24:40, 24:40].mean()) < 5 and hu[0, 0] == -1000
        assert (header.PatientID, header.ImagePositionPatient[2]) == (
            "Müller 7",
            12.5,
        ) and not validator_errors(path)
    assert (
        low.parent.name == "low-energy" and dcmread(low).SeriesInstanceUID != dcmread(high).SeriesInstanceUID
    )
    assert not scan(tmp_path / "out").usable


@pytest.mark.parametrize(
    "changes",
    [
        {"save": np.savez_compressed},
        {"sinogram": np.asfortranarray(NOISY.astype(">f4"))},
        {"matrix": 64.0, "pixel_mm": [1], "z_mm": np.float32([[12.5]]), "water_per_mm": [[0.022], [0.018]]},
        {"patient": "Müller 7".encode(), "format_version": 1},
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, changes):
    clean, other = (
        read_sinogram(write(tmp_path / "a.npz")),
        read_sinogram(write(tmp_path / "b.npz", **changes)),
    )
    assert clean.header == other.header and (reconstruct(clean) == reconstruct(other)).all()


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"sinogram": None}, "no array 'sinogram'"),
        ({"pixel_mm": None}, "'pixel_mm' is missing"),
        ({"sourcemm": 500}, "no setting 'sourcemm'"),
        ({"refrence": EXACT}, "no array 'refrence'"),
        ({"sinogram": NOISY.T}, "energies, views, detectors"),
        ({"reference": EXACT[:, 1:]}, "unlike 'sinogram'"),
        ({"sinogram": 1e5 * np.exp(-NOISY)}, "not counts"),
        ({"sinogram": NOISY * np.nan}, "finite"),
        ({"water_per_mm": [0.22, 0.18]}, "water_per_mm"),
        ({"water_per_mm": [0.018, 0.022]}, "comes first"),
        ({"source_mm": 30}, "reaches the source"),
        ({"patient": np.array([{}], object)}, "pickle"),
        ({"detector_mm": 0.001}, "are in mm"),
        ({"format_version": 2}, "Upgrade FedCT"),
        ({"save": np.savez_compressed, "sinogram": np.zeros(2**28 + 1, np.uint8)}, "over the limit"),
    ],
)
def test_a_bad_file_is_named_and_the_others_are_used(tmp_path, changes, reason):
    write(tmp_path / "good.npz")
    bad = write(tmp_path / "bad.npz", **changes)
    scores = evaluate(PWLS, tmp_path)
    ((path, found),) = scores.skipped
    assert (path, scores.slices) == (bad, 1) and reason in found


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"reference": NOISY}, "equals"),
        ({"reference": 1.5 * EXACT}, "another scale"),
        ({"sinogram": EXACT, "reference": NOISY}, "noisier"),
    ],
)
def test_a_false_pair_is_refused(tmp_path, changes, reason):
    write(tmp_path / "a.npz", **changes)
    with pytest.raises(FedctError, match=reason):
        evaluate(PWLS, tmp_path)


@given(st.data())
def test_damage_gives_a_reason_or_the_same_values(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "damaged.npz"
    clean, content = read_sinogram(write(path)), bytearray(path.read_bytes())
    content[data.draw(st.integers(-900, 300))] ^= data.draw(st.integers(1, 255))
    path.write_bytes(content)
    try:
        found = read_sinogram(str(path))
    except UnusableFileError:
        return
    assert found.header == clean.header and (found.integrals == clean.integrals).all()


def test_sinograms_and_images_in_one_folder_keep_apart_and_obey_opt_outs(tmp_path, identity):
    write_pair(tmp_path / "in", count=2)
    first, second = sorted(write_sinograms(tmp_path / "in" / "full dose raw").iterdir())
    archive = scan(tmp_path / "in", selection=Selection(opt_out=[second.name]), pixels=True)
    ((series, examples),) = pools(archive, "dual-energy-sinogram")["sinograms"]
    assert (series.patient, len(examples), len(archive.skipped)) == (first.name, 2, 0)
    images = [
        part
        for task in ("hu-image", "sparse-view")
        for pool in pools(archive, task).values()
        for part in pool
    ]
    assert {series.patient for series, _ in images} == {"P1"}
    for restorer, reason in ((identity, "a sinogram"), (PWLS, "a CT image")):
        result = denoise_files(restorer, tmp_path / "in", tmp_path / reason)
        assert result.written == 4 == sum(one.reason.startswith(reason) for one in result.skipped)


@pytest.mark.parametrize("source_mm", [None, 60])
def test_views_start_down_the_image_and_turn_anticlockwise(source_mm):
    image = torch.zeros(20, 20)
    image[9:11, 15:17] = 1  # to the right of the centre
    views = projector_for(Geometry(8, 30, 1, source_mm), 20, 1.0).project(image)
    up = projector_for(Geometry(8, 30, 1, source_mm), 20, 1.0).project(image.rot90())
    assert views[0].argmax() > 18 and torch.allclose(up[2 if source_mm else 4], views[0], atol=1e-4)


@pytest.mark.parametrize("source_mm", [None, 60])
def test_the_matrix_of_a_view_is_the_projector(source_mm):
    projector, image = projector_for(Geometry(7, 30, 1.1, source_mm), 20, 1.0), torch.rand(20, 20)
    rays = [projector.matrix(view) @ image.numpy().ravel() for view in range(7)]
    assert np.allclose(rays, projector.project(image), atol=1e-4)


def test_few_views_go_from_files_to_images_as_in_training(tmp_path):
    hu = np.rint(anatomy(shape=(64, 80)))
    image = Image(hu, np.zeros(hu.shape, bool))
    sinogram, streaked, whole = few_views(image, 16)
    write_sparse_view(save(ct(hu), tmp_path / "in" / "a.dcm"), tmp_path / "streaked", 16)
    assert np.abs(image_of(tmp_path / "streaked" / "a.dcm").hu - streaked.hu[8:72]).max() <= 0.5
    assert not scan(tmp_path / "streaked").usable

    (tmp_path / "a.npz").write_bytes(sinogram.encode())
    model = write_model(tmp_path / "model", task="sparse-view", views=16)
    errors = []
    for index, name in enumerate([str(model), f"{model}+art", "asd-pocs"]):
        denoise_files(load_restorer(name), tmp_path / "a.npz", tmp_path / str(index))
        errors.append((image_of(tmp_path / str(index) / "a.npz.dcm").hu - whole.hu)[~whole.padding].std())
    assert errors[0] == pytest.approx((streaked.hu - whole.hu)[~whole.padding].std(), abs=0.1)
    assert errors == sorted(errors, reverse=True)

    other = load_model(write_model(tmp_path / "other", task="sparse-view", views=60))
    with pytest.raises(FedctError, match="16 views, and the model is for 60"):
        denoise_files(other, tmp_path / "a.npz", tmp_path / "no")
    with pytest.raises(FedctError, match="needs a sinogram"):
        denoise_files(BASELINES["asd-pocs"], tmp_path / "streaked", tmp_path / "no")
    for contenders, fault in (
        ({"a": other, "b": load_model(model)}, "16 and 60 views"),
        ({"a": other, "b": PWLS}, "one task"),
    ):
        with pytest.raises(FedctError, match=fault):
            compare(contenders, tmp_path / "in", tmp_path / "no")


def test_a_file_that_another_has_replaced_is_not_read_as_the_first(tmp_path):
    write(tmp_path / "a.npz")
    (series,) = scan(tmp_path).series
    assert read_sinogram_pair(series.frames[0])[0].header.patient == "Müller 7"
    write(tmp_path / "a.npz", patient="someone else")
    assert "changed" in read_sinogram_pair(series.frames[0]).reason


def test_scans_that_differ_never_share_a_uid(tmp_path):
    for folder in ("alice", "bob"):
        write(tmp_path / "in" / folder / "a.npz", patient="anon")
    denoise_files(PWLS, tmp_path / "in", tmp_path / "out")
    write(tmp_path / "in" / "bob" / "a.npz", patient="anon", water_per_mm=[0.025, 0.02])
    denoise_files(PWLS, tmp_path / "in", tmp_path / "again")
    first, second, _, corrected = (
        dcmread(path) for name in ("out", "again") for path in files_in(tmp_path / name / "low-energy")
    )
    assert (
        first.StudyInstanceUID != second.StudyInstanceUID
        and second.SOPInstanceUID != corrected.SOPInstanceUID
    )


def test_a_sinogram_patient_does_not_take_the_place_of_those_with_images(tmp_path):
    write(tmp_path / "a.npz")
    for number in range(3):
        write_alone(tmp_path, f"P{number}", "low", 1, seed=number)
    for names in (["P0", "P1", "P2"], ["P0"]):
        splits = extend_splits(scan(tmp_path), dict.fromkeys(names, "train"))
        assert [split for patient, split in splits.items() if "7" in patient] == ["train"]


def test_a_sparse_view_model_keeps_to_its_own_scans(tmp_path):
    model = load_model(write_model(tmp_path / "model", seed=1, task="sparse-view", views=16))
    save(ct(), tmp_path / "in" / "a.dcm")
    save(ct(anatomy(shape=(4, 4)), index=1, series=2), tmp_path / "in" / "tiny.dcm")
    assert write_sparse_view(tmp_path / "in", tmp_path / "streaked", 16).written == 2
    assert not denoise_files(model, tmp_path / "streaked", tmp_path / "out").warnings
    assert (image_of(tmp_path / "out" / "a.dcm").hu[:4, :4] == -1000).all()
    assert "from 16 views" in denoise_files(model, tmp_path / "in", tmp_path / "other").warnings[0]
    with pytest.raises(FedctError, match="ordinary CT images"):
        model.require_hu_images()
    with pytest.raises(FedctError, match="already the result of 'fedct sparse-view'"):
        lower_dose(tmp_path / "streaked", tmp_path / "lower", 0.5)
