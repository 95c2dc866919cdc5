import shutil

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ldct_core.errors import FedctError
from ldct_imaging.dual_energy import Mixing
from ldct_imaging.physics.scanners.dual_energy import FIELD_MM
from ldct_models.denoise import denoise_files
from ldct_models.model_file import load_model
from ldct_simulation.hospitals import registry
from ldct_simulation.hospitals.dual_energy import design_spectral_hospital
from ldct_simulation.site_sources import read_site
from tests.support.federation import write_model
from tests.support.programs import fedct_json, validator_errors
from tests.support.scans import files_in, plain_hu

DESIGN = design_spectral_hospital(0, matrix=128)
HOSPITAL = DESIGN._replace(labelled=DESIGN.labelled[:2], unlabelled=DESIGN.unlabelled[:3], slices=2)
PATIENT = HOSPITAL.labelled[1]


@pytest.fixture(scope="module")
def hospital(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hospitals")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        patch.setitem(registry._DESIGNS, "material-pair", lambda index, seed: HOSPITAL)
        registry.export_hospitals("material-pair", 1, 0, folder)
    return folder / HOSPITAL.name


@pytest.fixture
def decompose(hospital, tmp_path):
    model = load_model(write_model(tmp_path / "model", task="material-pair"))
    selection = read_site(hospital / "site.toml")
    shutil.copytree(hospital / "scans" / PATIENT.name / "full-dose", tmp_path / "in")
    return lambda: denoise_files(model, tmp_path / "in", tmp_path / "out", selection=selection)


@given(st.floats(0, 1), st.floats(0, 1))
def test_inversion_undoes_mixing(bone, soft_tissue):
    mixing = Mixing(bone_hu=(2500, 1100), soft_tissue_hu=(50, 40))
    hu = np.array([3500 * bone + 1050 * soft_tissue, 2100 * bone + 1040 * soft_tissue], np.float32) - 1000
    assert mixing.materials(hu.reshape(2, 1, 1)).ravel() == pytest.approx([bone, soft_tissue], abs=1e-4)


@pytest.mark.parametrize(("bone_hu", "fault"), [((1100, 2500), "comes first"), ((1001, 1000), "too alike")])
def test_a_matrix_that_cannot_be_right_is_refused(bone_hu, fault):
    with pytest.raises(ValueError, match=fault):
        Mixing(bone_hu=bone_hu, soft_tissue_hu=(0, 0))


def test_two_series_become_valid_maps_of_the_phantoms_materials(decompose, tmp_path):
    assert (decompose().written, decompose().already_done) == (2, 2)
    truth = PATIENT.maps(PATIENT.heights_mm(2)[0], 128, FIELD_MM / 128, 3)
    paths = [files_in(tmp_path / "out" / material)[0] for material in ("bone", "soft-tissue")]
    bone, soft_tissue = (plain_hu(path) / 100 for path in paths)
    body = truth.sum(0) > 0.99
    assert np.median(soft_tissue[body]) == pytest.approx(1, abs=0.15) and abs(np.median(bone[body])) < 0.05
    assert bone.max() > 0.2
    headers = list(map(pydicom.dcmread, paths))
    assert (
        len({one.SeriesInstanceUID for one in headers}) == len({one.SOPInstanceUID for one in headers}) == 2
    )
    assert {one.RescaleType for one in headers} == {"PCT"}
    assert validator_errors(paths[0]) <= validator_errors(files_in(tmp_path / "in")[0])


def test_a_slice_without_its_other_energy_is_named_and_the_rest_go_on(decompose, tmp_path):
    (tmp_path / "in/high-energy/001.dcm").unlink()
    conversion = decompose()
    assert (conversion.written, conversion.failed) == (1, 1)
    assert conversion.skipped == [
        (str(tmp_path / "in/low-energy/001.dcm"), "no slice at the other energy has its position")
    ]
    shutil.rmtree(tmp_path / "in/high-energy")
    with pytest.raises(FedctError, match="with a partner"):
        decompose()


@pytest.mark.parametrize("loss", ["renoise", "wls-tv"])
def test_a_spectral_job_cleans_both_materials(hospital, tmp_path, loss):
    job, settings = tmp_path / "job.toml", hospital / "site.toml"
    # Long enough to help the validation patient too, or an early round is kept.
    job.write_text(
        f"rounds = 12\nlocal_steps = 30\nnetwork.width = 8\ntraining.patch_size = 32\ntraining.slmd.loss = '{loss}'"
    )
    result = fedct_json(
        "simulate",
        "--no-report",
        job,
        "--method",
        "slmd-spectral",
        "--site",
        settings,
        "--out",
        tmp_path / "run",
    )
    assert list(result["sites"][0]["profile"]["objectives"]) == ["slmd"]
    channels = fedct_json("evaluate", result["model"], hospital, "--settings", settings)["channels"]
    assert list(channels) == ["bone", "soft tissue"]
    assert all(one["output"]["psnr"] > one["input"]["psnr"] + 0.5 for one in channels.values())
