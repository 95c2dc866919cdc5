"""Share each batch between several devices, with DistributedDataParallel."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from ldct_imaging.image import Pixels
from ldct_models.data.examples import Data
from ldct_models.device import choose_devices
from ldct_models.networks.denoiser import Denoiser
from ldct_models.tasks import TaskName
from ldct_models.training.replica_pool import replicas_on
from ldct_models.training.settings import NetworkSettings, Recipe
from ldct_models.training.trainer import StepKind, Trainer

_LEAST_PATCHES = 2
"""For each device, as a batch norm may need."""


class _Design(NamedTuple):
    task: TaskName
    network: NetworkSettings
    shares: tuple[tuple[str, float], ...]
    recipe: Recipe
    local_layers: tuple[str, ...]
    rate_factor: float


class ParallelTrainer(Trainer):
    """Uses every device of `FEDCT_DEVICE`, if the batch is large enough. All state comes back after each call."""

    def train(self, data: Data, steps: range, total_steps: int, seed: Sequence[int]) -> float:
        devices = choose_devices()
        if len(devices) == 1 or self._recipe.batch_size < _LEAST_PATCHES * len(devices):
            return super().train(data, steps, total_steps, seed)
        design = _Design(
            self.denoiser.task_name,
            self.denoiser.settings,
            tuple(self._shares.items()),
            self._recipe,
            self._local_layers,
            self._rate_factor,
        )
        loss, trained = replicas_on(devices).run(
            partial(_train, design, _whole_state(self), data, steps, total_steps, seed)
        )
        _restore(self, trained)
        return loss


class _Shared(nn.Module):
    """An objective may run the network several times, and DistributedDataParallel wants one call in a step."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        super().__init__()
        self.held = nn.ParameterList(parameters)

    def forward(self, loss: Callable[[], Tensor]) -> Tensor:
        return loss()


class _Replica(Trainer):
    """Discriminators and batch statistics see this device's patches alone. Those of the first are kept."""

    def __init__(self, design: _Design, device: torch.device) -> None:
        super().__init__(
            Denoiser(design.task, design.network).to(device),
            dict(design.shares),
            design.recipe,
            local_layers=design.local_layers,
            rate_factor=design.rate_factor,
        )
        self._together = DistributedDataParallel(
            _Shared(self._parameters), find_unused_parameters=bool(self.twin)
        )
        self._graphs = None  # DistributedDataParallel decides on the host what to send

    def _loss(self, kind: StepKind, batch: Sequence[Tensor]) -> Tensor:
        count = distributed.get_world_size()
        own = [part.tensor_split(count)[distributed.get_rank()] for part in batch]
        loss: Tensor = self._together(partial(super()._loss, kind, own))
        return loss * (count * len(own[0]) / len(batch[0]))


_replica = lru_cache(maxsize=1)(_Replica)


def _train(
    design: _Design,
    start: tuple[Pixels, bytes],
    data: Data,
    steps: range,
    total_steps: int,
    seed: Sequence[int],
    device: torch.device,
) -> tuple[float, tuple[Pixels, bytes]]:
    _restore(trainer := _replica(design, device), start)
    loss = torch.tensor(trainer.train(data, steps, total_steps, seed), device=device)
    distributed.all_reduce(loss)
    return loss.item() / distributed.get_world_size(), _whole_state(trainer)


def _whole_state(trainer: Trainer) -> tuple[Pixels, bytes]:
    """Not as tensors, which would go through shared memory. A container has little of that."""
    return trainer.denoiser.weights(), safetensors.torch.save(trainer.state())


def _restore(trainer: Trainer, state: tuple[Pixels, bytes]) -> None:
    trainer.denoiser.load_weights(state[0])
    trainer.load_state(safetensors.torch.load(state[1]))
