"""What is particular to the calcification method, the artifact GAN and SDN-GMM."""

import os
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.metrics import structural_similarity

from ldct_client.federation.client_app import absence_for
from ldct_client.federation.worker import SiteWorker
from ldct_imaging.metrics.contrast_recovery import Insertions, count_specks
from ldct_imaging.phantoms.lesion_shapes import spot_shapes
from ldct_models.losses import perceptual as vgg
from ldct_models.methods.calcification import ssim
from ldct_models.methods.sdn_gmm import Mixture
from ldct_models.networks.denoiser import Denoiser
from ldct_models.training.settings import NetworkSettings
from ldct_protocol.schemas.exclusion_reason import Absence
from ldct_protocol.schemas.messages import Instruction
from tests.support.federation import JOB_ID, TINY, site_home, tiny_job, update_of
from tests.support.programs import fedct, fedct_error
from tests.support.scans import write_pair
from tests.support.training import DATA, trainer

EVERYWHERE = np.ones((128, 128), bool)


@pytest.fixture
def vgg_file(tmp_path, monkeypatch):
    """With the names of timm's VGG-16, and four channels."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "share"))
    tensors, generator = {"head.fc.weight": torch.zeros(9, 9)}, torch.Generator().manual_seed(0)
    for index in (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28):
        tensors[f"features.{index}.weight"] = 0.3 * torch.randn(
            4, 4 if index else 3, 3, 3, generator=generator
        )
        tensors[f"features.{index}.bias"] = torch.full((4,), 0.1)
    safetensors.torch.save_file(tensors, path := tmp_path / "model.safetensors")
    return path


@given(st.floats(1, 7), st.floats(0, 1), st.floats(1, 1.2), st.floats(-0.5, 0.5))
def test_a_spot_has_its_area_wherever_it_lies(diameter, blur, stretch, offset):
    (shape,) = spot_shapes(17, diameter, offsets=(offset, 0), blur=blur, stretch=stretch, turns=1)
    assert shape.sum() == pytest.approx(np.pi * diameter**2 / 4, rel=0.06)
    assert ndimage.center_of_mass(shape) == pytest.approx((8 + offset, 8), abs=0.1)


def test_the_measures_of_findings_recover_known_answers():
    rng = np.random.default_rng(0)
    spots = Insertions.scattered(EVERYWHERE, 6, (150, 400), 12, rng)
    image = spots.added_to(np.full((128, 128), 40, np.float32))
    assert len(spots.corners) == 12
    assert np.array(spots.shown_in(0.6 * image)) / spots.shown_in(image) == pytest.approx(0.6, abs=1e-4)
    assert spots.shown_in(image) == pytest.approx([0.93] * 12, abs=0.05)
    noise = rng.normal(0, 45, (128, 128)).astype(np.float32)
    expected = ndimage.label(noise - ndimage.median_filter(noise, 7, mode="mirror") > 100, np.ones((3, 3)))[1]
    assert count_specks(noise, EVERYWHERE) == expected > 50 and not count_specks(noise, ~EVERYWHERE)


def test_the_ssim_of_the_loss_is_that_of_scikit_image():
    first, second = np.random.default_rng(0).random((2, 40, 40), np.float32)
    expected = structural_similarity(first, first + second, data_range=1, use_sample_covariance=False)
    assert ssim(*torch.from_numpy(np.array([first, first + second]))[:, None, None]) == pytest.approx(
        expected, abs=1e-4
    )


def test_the_stage_holds_across_rounds_and_restarts(vgg_file, tmp_path):
    vgg.install("vgg16", vgg_file.parent)
    write_pair(tmp_path / "data", count=4)

    def updates(name, **settings):
        """Each round by a new worker, from the same weights."""
        job = tiny_job(
            method="calcification", rounds=4, training={"patch_size": 32, "calcification": settings}
        )
        home, weights = site_home(tmp_path / name, tmp_path / "data"), Denoiser("hu-image", TINY).weights()
        for number in range(1, 5):
            with closing(SiteWorker(home)) as worker:
                yield update_of(worker, Instruction(job_id=JOB_ID, job=job, round=number), weights)

    one, slower = list(updates("one", first_stage=1)), list(updates("slower", first_stage=0.5))
    perceptual = list(updates("perceptual", first_stage=0.5, vgg="vgg16", perceptual_weight=100))
    assert [np.linalg.norm(b) / np.linalg.norm(a) for a, b in zip(one, slower, strict=True)] == pytest.approx(
        [1, 1, 0.1, 0.1], rel=0.2
    )
    assert [(a == b).all() for a, b in zip(slower, perceptual, strict=True)] == [True, True, False, False]


def test_a_site_without_the_weights_says_so_and_fetches_nothing(vgg_file, tmp_path):
    with pytest.raises(vgg.NoVggError, match="fedct fetch-vgg vgg16") as caught:
        trainer("calcification", calcification={"vgg": "vgg16"})
    assert absence_for(caught.value) is Absence.NO_VGG and not (tmp_path / "share").exists()
    with pytest.raises(vgg.NoVggError, match="does not hold the weights of vgg19"):
        vgg.install("vgg19", vgg_file)


def test_the_command_fetches_from_a_hub(vgg_file, tmp_path):
    content = vgg_file.read_bytes()

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(
                200 if self.path == "/timm/vgg16.tv_in1k/resolve/main/model.safetensors" else 404
            )
            for header in {
                "Content-Length": len(content),
                "ETag": '"abc"',
                "X-Repo-Commit": "0" * 40,
            }.items():
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever).start()
        try:
            env = os.environ | {
                "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
                "HF_HOME": str(tmp_path / "hub"),
                "no_proxy": "*",
            }
            assert str(vgg.weights_path("vgg16")) in fedct("fetch-vgg", env=env).stdout
            assert "--from" in fedct("fetch-vgg", "vgg19", code=1, env=env).stderr
        finally:
            hub.shutdown()
    assert len(vgg.Vgg.installed("vgg16").state_dict()) == 26
    assert "does not hold" in fedct_error("fetch-vgg", "--from", tmp_path / "nowhere")


def test_em_recovers_a_mixture():
    rng, mixture = np.random.default_rng(0), Mixture(2)
    covariances = np.array([[[1, 0.4], [0.4, 1]], [[16, -4], [-4, 9]]])
    for _ in range(600):
        drawn = [
            rng.multivariate_normal([0, 0], one, count)
            for one, count in zip(covariances, (700, 300), strict=True)
        ]
        mixture.fit(torch.from_numpy(np.concatenate(drawn)).float())
    assert mixture.shares == pytest.approx([0.7, 0.3], abs=0.03)
    assert mixture.covariances.numpy() == pytest.approx(covariances, rel=0.15)


def test_the_mixture_stays_finite_for_a_network_that_removes_nothing():
    mixture = Mixture(2)
    assert (
        all(mixture.fit(torch.zeros(50, 2)) == 0 for _ in range(500))
        and mixture.covariances.det().min() > 1e-3
    )


def test_the_mask_learns_where_the_noise_is_strong():
    training = trainer(
        "artifact-gan", NetworkSettings(name="artifact-unet", width=8), artifact_gan={"mask_weight": 3}
    )
    training.train(DATA, range(150), 150, [0])
    low, full = torch.from_numpy(DATA["pairs"][0].planes()).float()[:, None, None, 40:88, 40:88]
    mask, strong = training.denoiser.with_mask(low)[1], (low - full).abs() > 30
    assert mask[strong].mean() > 1.2 * mask[~strong].mean()
