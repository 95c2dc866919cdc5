"""Seeded random tensors on one device."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


class RandomSource:
    """Equal seeds give equal values on one type of device."""

    def __init__(self, seed: Sequence[int] | None, device: torch.device) -> None:
        """With a `seed` of None, the operating system supplies one."""
        self._device = device
        self._generator = _create_generator(device)
        self._generator.manual_seed(int(np.random.default_rng(seed).integers(2**63)))

    def sample_uniform(self, low: float, high: float, shape: Sequence[int]) -> Tensor:
        return self._allocate(shape).uniform_(low, high, generator=self._generator).to(self._device)

    def sample_log_uniform(self, low: float, high: float, shape: Sequence[int]) -> Tensor:
        return self.sample_uniform(math.log(low), math.log(high), shape).exp_()

    def sample_normal(self, shape: Sequence[int]) -> Tensor:
        return self._allocate(shape).normal_(generator=self._generator).to(self._device)

    def sample_integers(self, limit: int | Tensor, shape: Sequence[int]) -> Tensor:
        """Return integers in [0, `limit`). A tensor of limits is broadcast to `shape`."""
        return self._allocate(shape, torch.int64).random_(generator=self._generator).to(self._device) % limit

    def _allocate(self, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self._generator.device)


def _create_generator(device: torch.device) -> torch.Generator:
    return torch.Generator(device)
