"""What a GPU would run, as far as a CPU can show it."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
import torch._dynamo  # it must see the real torch.autocast when first imported, and a test patches that

from ldct_models.data import random_source
from ldct_models.data.batch_loader import BatchLoader
from ldct_models.data.working_set import WorkingSet
from ldct_models.device import choose_devices
from ldct_models.methods import OBJECTIVES
from ldct_models.training.distributed_trainer import ParallelTrainer
from ldct_models.training.replica_pool import replicas_on
from tests.support.programs import listening_sockets
from tests.support.training import DATA, trainer


@pytest.fixture(scope="module")
def replicas():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDCT_DEVICE", "cpu,cpu")
        yield (both := replicas_on(choose_devices()))
        both.stop()


def change_after_two_rounds(training):
    start = training.denoiser.weights()
    losses = [training.train(DATA, steps, 8, [0]) for steps in (range(3), range(3, 6))]
    return losses, training.denoiser.weights() - start


def test_several_devices(replicas):
    """One test, since starting the processes takes most of its time."""
    for settings in (
        {},
        {"batch_size": 5, "local_layers": ["tail"]},
        {"objective": {"slmd": 1, "neighbours": 1}},
    ):
        (losses, change), (expected_losses, expected) = (
            change_after_two_rounds(trainer(**settings, **kind)) for kind in ({"kind": ParallelTrainer}, {})
        )
        assert losses == pytest.approx(expected_losses, rel=1e-3)
        assert 0 < np.linalg.norm(change - expected) < 0.01 * np.linalg.norm(expected)

    adversarial = trainer("cyclegan", kind=ParallelTrainer)
    before = adversarial.state()
    change_after_two_rounds(adversarial)
    assert any((one != before[name]).any() for name, one in adversarial.state().items() if "judges" in name)

    addresses = {
        address.split(":")[0]
        for one in replicas._processes.values()
        for address in listening_sockets(one.pid)
    }
    assert addresses == {"0100007F"}

    processes = list(replicas._processes.values())
    with pytest.raises(IndexError):
        adversarial.train({}, range(1), 1, [0])
    assert not any(one.is_alive() for one in processes)
    assert np.isfinite(change_after_two_rounds(adversarial)[0]).all()


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_sampling_and_loss_mix_no_devices_and_read_nothing_back(objective, monkeypatch):
    """A tensor on `meta` has no values, and refuses to meet one from the CPU."""
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda _kind: False)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    training, meta = trainer(objective), torch.device("meta")
    own, denoiser = training._objectives[objective].to(meta), training.denoiser.to(meta)
    monkeypatch.setattr(random_source, "_create_generator", lambda _device: torch.Generator())
    monkeypatch.setattr(WorkingSet, "fits_on_gpu", True)
    for batch in BatchLoader({objective: own}, meta).iterate_batches({0: objective, 1: objective}, DATA, [0]):
        own.loss(denoiser, batch, 0).backward(inputs=list(denoiser.parameters()))
    assert denoiser.network.tail.weight.grad.device == meta


def test_a_compiled_network_trains_as_the_plain_one(monkeypatch):
    expected, graphs = change_after_two_rounds(trainer())[1], []
    monkeypatch.setenv("FEDCT_COMPILE", "1")
    with torch.compiler.set_stance(force_backend=lambda graph, _inputs: graphs.append(graph) or graph):
        assert np.allclose(change_after_two_rounds(trainer())[1], expected, atol=1e-5)
    assert len(graphs) == 1
