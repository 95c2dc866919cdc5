"""The artifact GAN's direction-sensing module (ADSS), which marks where an image has noise and streaks."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ldct_models.networks.layers import ExactConv

DIRECTIONS = [(down, across) for down in (-1, 0, 1) for across in (-1, 0, 1) if down or across]

_FIRST_GAIN = 10


class Directional(nn.Conv2d):
    """Eight convolutions side by side. Each sees a pixel, and its neighbour in one direction."""

    taps: Tensor

    def __init__(self, width: int) -> None:
        super().__init__(width, len(DIRECTIONS) * width, 3)
        taps = torch.zeros(len(DIRECTIONS), 1, 3, 3, dtype=torch.bool)
        for index, (down, across) in enumerate(DIRECTIONS):
            taps[index, 0, 1, 1] = taps[index, 0, 1 + down, 1 + across] = True
        nn.init.normal_(self.weight, std=width**-0.5)
        self.register_buffer("taps", taps.repeat_interleave(width, 0), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        return functional.conv2d(features, self.weight * self.taps, self.bias, padding=1)


class DirectionSensing(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.weigh = nn.Sequential(
            ExactConv(channels, width, 3, padding=1),
            nn.ReLU(True),
            nn.Conv2d(width, width, 3, padding=1),
            nn.ReLU(True),
            nn.Conv2d(width, len(DIRECTIONS), 1),
            nn.Sigmoid(),
        )
        self.features = ExactConv(channels, width, 3, padding=1)
        self.directional = nn.ModuleList(Directional(width) for _ in range(2))
        self.reduce = nn.ModuleList(
            nn.Conv2d(len(DIRECTIONS) * width, out, 3, padding=1) for out in (width, 1)
        )
        for reduce in self.reduce:
            nn.init.kaiming_normal_(reduce.get_parameter("weight"))
        # Noise is a small part of an image, so the first layers start blind to its level.
        for first in (self.weigh[0], self.features):
            kernel = first.get_parameter("weight").detach()
            kernel.sub_(kernel.mean((2, 3), keepdim=True)).mul_(_FIRST_GAIN)

    def forward(self, image: Tensor) -> Tensor:
        """The mask, from 0 to 1."""
        # With the channels last, each direction's maps lie together and take its weight without a copy.
        weights, features = self.weigh(image).permute(0, 2, 3, 1)[..., None], self.features(image)
        for directional, reduce in zip(self.directional, self.reduce, strict=True):
            sensed = directional(features).relu_().permute(0, 2, 3, 1).unflatten(3, (len(DIRECTIONS), -1))
            features = reduce((sensed * weights).flatten(3).permute(0, 3, 1, 2))
        mask: Tensor = features.sigmoid()
        return mask
