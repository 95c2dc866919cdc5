"""What only a GPU can show."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch

from ldct_models.data import random_source
from ldct_models.device import release_gpu_memory
from ldct_models.methods import OBJECTIVES
from ldct_models.model_card import ModelCard
from ldct_models.model_file import Model
from ldct_models.networks import NETWORKS
from ldct_models.networks.denoiser import Denoiser
from ldct_models.training import distributed_trainer
from ldct_models.training.replica_pool import Replicas
from ldct_models.training.settings import NetworkSettings
from tests.support.programs import listening_sockets
from tests.support.training import DATA, gain_db, image, trainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

on_gpu = partial(trainer, device="cuda")


@pytest.fixture
def repeatable():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


def change_after_two_rounds(training):
    start = training.denoiser.weights()
    losses = [training.train(DATA, steps, 16, [0]) for steps in (range(7), range(7, 16))]
    return np.array(losses), training.denoiser.weights() - start


def assert_alike(outcome, expected, within):
    for ours, theirs in zip(outcome, expected, strict=True):
        assert np.linalg.norm(ours - theirs) < within * np.linalg.norm(theirs)


CASES = [
    *({"objective": name} for name in OBJECTIVES),
    *({"network": NetworkSettings(name=name, width=4)} for name in NETWORKS),
    {"objective": {"slmd": 1, "neighbours": 1}, "local_layers": ["tail"], "proximal_mu": 1},
    {"objective": "slmd", "slmd": {"loss": "wls-tv"}},
    {"objective": "cyclegan", "cyclegan": {"form": "paper"}},
    {"objective": "calcification", "calcification": {"first_stage": 0.4}},
    {"optimiser": "adam", "bfloat16": True},
]


@pytest.mark.usefixtures("repeatable")
@pytest.mark.parametrize("settings", CASES, ids=str)
def test_replayed_steps_equal_launched_ones(settings):
    replayed, launched = on_gpu(**settings), on_gpu(**settings)
    launched._graphs = None
    assert_alike(change_after_two_rounds(replayed), change_after_two_rounds(launched), 0.01)
    assert 0 < len(replayed._graphs._recorded) <= 4


@pytest.mark.usefixtures("repeatable")
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_gpu_trains_as_the_cpu_does(objective, monkeypatch):
    monkeypatch.setattr(random_source, "_create_generator", lambda _device: torch.Generator())
    assert_alike(
        change_after_two_rounds(on_gpu(objective)), change_after_two_rounds(trainer(objective)), 0.05
    )


@pytest.mark.usefixtures("repeatable")
def test_sites_in_threads_record_and_replay_beside_each_other():
    def site(number):
        training = on_gpu(network=NetworkSettings(width=4 + 4 * (number % 3)), local_layers=["tail"])
        outcome = change_after_two_rounds(training)
        gain_db(training.denoiser)
        return outcome

    expected = list(map(site, range(3)))
    with ThreadPoolExecutor(6) as pool:
        for number, outcome in enumerate(pool.map(site, range(24))):
            assert_alike(outcome, expected[number % 3], 1e-4)


@pytest.mark.parametrize("name", ["small", "compact", "large", "red-cnn"])
def test_a_gpu_denoises_within_half_an_hu_of_float32(name):
    training = on_gpu(network=NetworkSettings(name=name), bfloat16=True)
    training.train(DATA, range(500), 500, [0])
    assert gain_db(training.denoiser) > 1
    (exact := Denoiser("hu-image", training.denoiser.settings)).load_weights(training.denoiser.weights())
    noisy = image(50, 30).hu
    error = Model(training.denoiser.eval(), ModelCard(), "").denoise(noisy) - exact.predict(noisy[None, None])
    assert np.sqrt(np.square(error).mean()) < 0.5


def test_release_gpu_memory_frees_what_a_trainer_used():
    def measure_reserved_bytes_during_training():
        training = on_gpu(network=NetworkSettings(name="large"), batch_size=256, bfloat16=True)
        change_after_two_rounds(training)
        return torch.cuda.memory_reserved()

    release_gpu_memory()
    idle_bytes = torch.cuda.memory_reserved()
    training_bytes = measure_reserved_bytes_during_training()
    release_gpu_memory()
    assert torch.cuda.memory_reserved() - idle_bytes < 0.2 * (training_bytes - idle_bytes)


def test_float32_prediction_is_not_rounded_to_tf32():
    training = on_gpu(network=NetworkSettings(name="large"))
    training.train(DATA, range(100), 100, [0])
    reference = Denoiser("hu-image", training.denoiser.settings)
    reference.load_weights(training.denoiser.weights())
    batch = image(50, 30).hu[None, None]
    assert np.abs(training.denoiser.predict(batch) - reference.predict(batch)).max() < 0.005


def test_batched_volume_equals_its_slices():
    training = on_gpu(bfloat16=True)
    training.train(DATA, range(100), 100, [0])
    model = Model(training.denoiser.eval(), ModelCard(), "")
    volume = np.stack([image(50, 30, draw, size=512).hu for draw in range(43)])
    error = model.denoise(volume) - np.stack(list(map(model.denoise, volume)))
    assert np.sqrt(np.square(error).mean((1, 2))).max() < 0.5


def test_a_replica_trains_through_nccl_on_loopback(monkeypatch):
    """One GPU makes a group of one."""
    alone = Replicas([gpu := torch.device("cuda", 0)])
    monkeypatch.setattr(distributed_trainer, "choose_devices", lambda: (gpu, gpu))
    monkeypatch.setattr(distributed_trainer, "replicas_on", lambda _devices: alone)
    try:
        outcome = change_after_two_rounds(on_gpu(kind=distributed_trainer.ParallelTrainer, bfloat16=True))
        (process,) = alone._processes.values()
        assert {address.split(":")[0] for address in listening_sockets(process.pid)} <= {"0100007F"}
    finally:
        alone.stop()
    assert_alike(outcome, change_after_two_rounds(on_gpu(bfloat16=True)), 0.2)
