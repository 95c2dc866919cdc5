import pickle

import numpy as np
import pytest
import safetensors.numpy
import torch

from ldct_core.errors import FedctError
from ldct_imaging.image import Image
from ldct_models.data.examples import pair_example
from ldct_models.device import choose_device
from ldct_models.inference import predictor
from ldct_models.methods import OBJECTIVES
from ldct_models.model_card import ModelCard
from ldct_models.model_file import Model, encode_model, load_model
from ldct_models.networks import NETWORKS
from ldct_models.networks.denoiser import Denoiser
from ldct_models.tasks import TASKS
from ldct_models.training.settings import NetworkSettings
from ldct_models.training.trainer import schedule
from tests.support.federation import write_model
from tests.support.scans import anatomy, noisy
from tests.support.training import DATA, NOWHERE, gain_db, trainer


def test_red_cnn_has_the_papers_size():
    assert Denoiser("hu-image", NetworkSettings(name="red-cnn")).layout == (1_848_865, 0)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("name", NETWORKS)
def test_every_network_serves_every_task_through_the_model_file(tmp_path, task, name):
    card = ModelCard(task=task, network=NetworkSettings(name=name, width=4))
    denoiser = Denoiser(task, card.network)
    batch = np.random.default_rng(0).normal(size=(2, len(TASKS[task].channels), 7, 30)).astype(np.float32)
    assert (denoiser.predict(batch) == batch).all()
    weights = denoiser.weights()
    denoiser.load_weights(weights + np.random.default_rng(1).normal(0, 0.1, weights.shape).astype(np.float32))
    (tmp_path / "model").write_bytes(encode_model(denoiser, card))
    loaded = load_model(tmp_path / "model")
    assert loaded.card == card and (loaded.denoiser.weights() == denoiser.weights()).all()
    assert np.allclose(loaded.denoiser.predict(batch), denoiser.predict(batch), atol=1e-4)
    assert (denoiser.predict(batch) != batch).any()


@pytest.mark.parametrize(("name", "optimiser"), [*((name, "muon") for name in NETWORKS), ("compact", "adam")])
def test_every_network_learns(name, optimiser):
    training = trainer(
        network=NetworkSettings(name=name, width=4 if "unet" in name else 8),
        optimiser=optimiser,
        learning_rate=0.005,
        spot_weight=0,  # the held-out slices have no findings to repay it
        augment=False,  # nor any other noise
    )
    training.train(DATA, range(200), 200, [0])
    assert gain_db(training.denoiser) > 1


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_bfloat16_training_follows_float32(objective):
    losses = [
        trainer(objective, bfloat16=bfloat16).train(DATA, range(10), 10, [0]) for bfloat16 in (False, True)
    ]
    assert losses[0] != losses[1] and losses[1] == pytest.approx(losses[0], rel=0.05)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("local_layers", [(), ("tail",)])
def test_rounds_with_saved_state_equal_one_unbroken_run(objective, local_layers):
    whole, first, second, forgetful = (trainer(objective, local_layers=local_layers) for _ in range(4))
    for steps in (range(5), range(5, 10)):
        whole.train(DATA, steps, 10, [3])
    first.train(DATA, range(5), 10, [3])
    second.load_state(first.state())
    for later in (second, forgetful):
        later.denoiser.load_weights(first.denoiser.weights())
        later.train(DATA, range(5, 10), 10, [3])
    assert (second.denoiser.weights() == whole.denoiser.weights()).all()
    assert (forgetful.denoiser.weights() != whole.denoiser.weights()).any()


def test_local_layers_are_a_second_copy_and_the_shared_model_stays_whole():
    training = trainer(local_layers=["tail", "coarse.0"])
    training.train(DATA, range(200), 200, [0])
    shared, own = (one.network.state_dict() for one in (training.denoiser, training.twin.denoiser))
    different = {name.rpartition(".")[0] for name in shared if not torch.equal(shared[name], own[name])}
    assert different == {"tail", "coarse.0"}
    assert gain_db(training.denoiser) > 1 and gain_db(training.twin.denoiser) > 1


def test_the_proximal_term_keeps_a_site_near_the_start():
    def drift(mu):
        training = trainer(proximal_mu=mu)
        start = training.denoiser.weights()
        training.train(DATA, range(40), 40, [0])
        return np.linalg.norm(training.denoiser.weights() - start)

    assert drift(10) < drift(0) / 2


@pytest.mark.parametrize("total", [1, 2, 7, 1000])
def test_one_schedule_rises_and_then_falls(total):
    rates = [schedule(step, total) for step in range(total)]
    peak = int(np.argmax(rates))
    assert min(rates) > 0 and max(rates) <= 1
    assert rates[:peak] == sorted(rates[:peak]) and rates[peak:] == sorted(rates[peak:], reverse=True)


def test_padding_teaches_nothing():
    everywhere = ~NOWHERE
    padded = {
        "pairs": [pair_example([Image(noisy(anatomy(), 30, 0), everywhere)], [Image(anatomy(), everywhere)])]
    }
    assert trainer().train(padded, range(2), 2, [0]) == 0


def test_the_device_is_cuda_then_mps_then_the_cpu(monkeypatch):
    monkeypatch.delenv("FEDCT_DEVICE", raising=False)
    for cuda, mps, expected in ((True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")):
        monkeypatch.setattr(torch.cuda, "is_available", lambda cuda=cuda: cuda)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda mps=mps: mps)
        assert choose_device().type == expected
    for wrong in ("abacus", "cpu,meta"):
        monkeypatch.setenv("FEDCT_DEVICE", wrong)
        with pytest.raises(FedctError, match=wrong):
            choose_device()


def with_header(header, **tensors):
    return safetensors.numpy.save(tensors or {"a": np.zeros(1)}, header and {"fedct": header})


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "not a whole safetensors"),
        (pickle.dumps({"weights": 1}), "not a whole safetensors"),
        (with_header(None), "no FedCT header"),
        (with_header("[1]"), "no FedCT header"),
        (with_header('{"format_version": 4, "new": 1}'), "Upgrade FedCT"),
        (with_header('{"network": {"name": "os:system"}}'), "no such network"),
        (with_header('{"network": {"width": 100000}}'), "width"),
        (with_header("{}"), "weights do not fit"),
    ],
    ids=range(8),
)
def test_a_file_that_is_no_model(tmp_path, content, expected):
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(FedctError, match=expected):
        load_model(tmp_path / "model")


def test_a_model_for_another_task_refuses_images(tmp_path):
    with pytest.raises(FedctError, match="material-pair"):
        load_model(write_model(tmp_path / "model", task="material-pair")).denoise(anatomy())


@pytest.mark.parametrize("sigma", [5, 30, 3000])
def test_reduced_precision_moves_an_image_by_under_half_an_hu(monkeypatch, sigma):
    monkeypatch.setattr(predictor, "has_bfloat16", lambda _device: True)
    training, image = trainer(), noisy(anatomy(), sigma, 0).astype(np.float32)
    training.train(DATA, range(100), 100, [0])
    exact = training.denoiser.predict(image[None, None])[0, 0]
    moved = np.sqrt(np.square(Model(training.denoiser, ModelCard(), "").denoise(image) - exact).mean())
    assert moved < 0.5 and (moved > 0.01) == (sigma < 3000)
