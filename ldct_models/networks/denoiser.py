"""The shared model: a network between a task's own units."""

import pkgutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ldct_imaging.image import Pixels
from ldct_models.networks import NETWORKS
from ldct_models.networks.weight_layout import Layout
from ldct_models.tasks import TASKS, TaskName
from ldct_models.training.settings import NetworkSettings

_LEVEL_SIDE = 5

_seeding = threading.Lock()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For building layers. They draw from torch's one global generator, and simulated sites are threads."""
    with _seeding, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


class Denoiser(nn.Module):
    """(batch, channels, rows, columns) in the task's unit, in and out, at any size."""

    def __init__(self, task: TaskName, network: NetworkSettings, *, seed: int = 0) -> None:
        super().__init__()
        self.task_name, self.task = task, TASKS[task]
        self.architecture = NETWORKS[network.name]
        self.settings = network.spelt_out()
        build = pkgutil.resolve_name(self.architecture.implementation)
        with seeded(seed):
            self.network = build(
                len(self.task.channels), self.settings.width, *filter(None, [network.without])
            )
        self.to(memory_format=torch.channels_last)
        # By default cuDNN rounds float32 inputs to TF32's 11 bits, which is a step of 1 HU in bone.
        torch.backends.cudnn.allow_tf32 = False

    def forward(self, image: Tensor) -> Tensor:
        return self.with_mask(image)[0]

    def with_mask(self, image: Tensor) -> tuple[Tensor, Tensor | None]:
        """And the artifact mask of a network that makes one."""
        rows, columns = image.shape[-2:]
        seen, scale = self._normalised(image.clamp(*self.task.limits))
        step, least = self.network.size_multiple, self.network.min_size
        extra_rows, extra_columns = (
            (torch.sym_max(size, least) + step - 1) // step * step - size for size in (rows, columns)
        )
        # An exported graph serves every size, so it always pads.
        if torch.compiler.is_exporting() or extra_rows or extra_columns:
            seen = functional.pad(seen, (0, extra_columns, 0, extra_rows), mode="replicate")
        made = self.network(seen)
        correction, *masks = (
            one[..., :rows, :columns] for one in (made if isinstance(made, tuple) else [made])
        )
        # Added in float32 and in the task's unit, so a network that corrects nothing changes nothing.
        return image + correction.float() * scale, masks[0] if masks else None

    def _normalised(self, image: Tensor) -> tuple[Tensor, Tensor | float]:
        """And what 1 stands for.

        A line integral is a hundred times its noise, which grows as exp(integral / 2). So a network sees a
        sinogram's fine detail alone, in units of that noise.
        """
        if not self.task.is_projections:
            return image / self.task.scale, self.task.scale
        level = functional.avg_pool2d(
            functional.pad(image, [_LEVEL_SIDE // 2] * 4, mode="replicate"), _LEVEL_SIDE, 1
        )
        scale = self.task.scale * (level / 2).exp()
        return (image - level) / scale, scale

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        was_training = self.training
        self.eval()
        try:
            yield
        finally:
            self.train(was_training)

    def train(self, mode: bool = True) -> Self:
        """Walks the layers only for a change, since every step asks."""
        return self if mode == self.training else super().train(mode)

    def infer(self, batch: Tensor, *, bfloat16: bool = False) -> Tensor:
        """Apply the model to `batch`, which is on its device, in evaluation mode and without gradients."""
        with torch.no_grad(), torch.autocast(batch.device.type, torch.bfloat16, bfloat16), self.evaluating():
            result: Tensor = self(batch)
        return result

    def predict(self, batch: Pixels, *, bfloat16: bool = False) -> Pixels:
        """`infer` for an array."""
        return self.infer(torch.from_numpy(batch).to(self.device), bfloat16=bfloat16).cpu().numpy()

    @cached_property
    def layout(self) -> Layout:
        parameters = sum(parameter.numel() for parameter in self.parameters())
        return Layout(parameters, sum(tensor.numel() for tensor in self._shared()) - parameters)

    def weights(self) -> Pixels:
        """Everything that is federated, as one flat float32 array."""
        flat: Pixels = torch.cat([tensor.detach().reshape(-1) for tensor in self._shared()]).cpu().numpy()
        return flat

    def load_weights(self, weights: Pixels) -> None:
        shared = self._shared()
        parts = torch.from_numpy(np.require(weights, requirements="W")).split(
            [tensor.numel() for tensor in shared]
        )
        with torch.no_grad():
            for tensor, part in zip(shared, parts, strict=True):
                tensor.copy_(part.view(tensor.shape))

    def _shared(self) -> list[Tensor]:
        return [*self.parameters(), *(buffer for buffer in self.buffers() if buffer.is_floating_point())]
