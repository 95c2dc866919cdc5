"""The peers: networks in float32 PyTorch with its default settings, as they are usually written."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor, nn

from ldct_imaging.image import Pixels
from ldct_models.device import choose_device
from ldct_models.networks.layers import Shortcut

_MEAN_HU = -500.0
_STD_HU = 500.0


class PlainRedCnn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(nn.Conv2d(96 if index else 1, 96, 5) for index in range(5))
        self.up = nn.ModuleList(nn.ConvTranspose2d(96, 96 if index < 4 else 1, 5) for index in range(5))

    def forward(self, first: Tensor) -> Tensor:
        second = self.down[1](self.down[0](first).relu()).relu()
        third = self.down[3](self.down[2](second).relu()).relu()
        features = self.up[0](self.down[4](third).relu()) + third
        features = self.up[2](self.up[1](features.relu()).relu()) + second
        result: Tensor = self.up[4](self.up[3](features.relu()).relu()) + first
        return result


def _create_block(width: int) -> Shortcut:
    return Shortcut(nn.Conv2d(width, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, width, 3, padding=1))


def create_plain_compact() -> nn.Module:
    """Return the layers of the default network."""
    coarse = Shortcut(
        nn.Conv2d(16, 32, 2, stride=2),
        *(_create_block(32) for _ in range(3)),
        nn.ConvTranspose2d(32, 16, 2, stride=2),
    )
    return Shortcut(
        nn.Conv2d(1, 16, 3, padding=1),
        _create_block(16),
        coarse,
        _create_block(16),
        nn.Conv2d(16, 1, 3, padding=1),
    )


class Peer:
    """Trains `network` with ldct-benchmark's recipe for RED-CNN: standardised HU, squared error, Adam at 1e-4."""

    def __init__(self, network: nn.Module, batch_size: int = 8, patch_size: int = 64) -> None:
        self.batch_size = batch_size
        self.patch_size = patch_size
        self._device = choose_device()
        self.network = network.to(self._device)
        self._optimiser = torch.optim.Adam(network.parameters(), 1e-4)
        self._rng = np.random.default_rng(0)

    def train(self, pairs: Sequence[Pixels], step_count: int) -> None:
        """Each of `pairs` is (2, rows, columns) in HU, the low dose first."""
        size = self.patch_size
        limits = (len(pairs), *np.subtract(pairs[0].shape[1:], size))
        with _use_default_precision():
            for _ in range(step_count):
                corners = self._rng.integers(limits, size=(self.batch_size, 3)).tolist()
                batch = np.stack(
                    [pairs[index][:, top : top + size, left : left + size] for index, top, left in corners]
                )
                low, full = ((torch.from_numpy(batch).to(self._device) - _MEAN_HU) / _STD_HU).chunk(2, 1)
                self._optimiser.zero_grad()
                (self.network(low) - full).square().mean().backward()
                self._optimiser.step()

    def denoise(self, hu: Pixels) -> Pixels:
        with torch.no_grad(), _use_default_precision():
            inputs = (torch.from_numpy(hu).to(self._device)[None, None] - _MEAN_HU) / _STD_HU
            result: Pixels = (self.network(inputs)[0, 0] * _STD_HU + _MEAN_HU).cpu().numpy()
        return result


def _use_default_precision() -> AbstractContextManager[None]:
    """PyTorch lets cuDNN use TF32, which FedCT turns off for its process."""
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=True)
