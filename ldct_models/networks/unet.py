"""The plain U-Net (Ronneberger et al. 2015, padded and with batch norm), and Mr-UNet (Zhang and Qiao)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ldct_models.networks.layers import ExactConv, Shortcut, unit, zeroed


class Unet(nn.Module):
    """Each level has two convolution units. The channels double at each pooling."""

    size_multiple = min_size = 16

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(self.size_multiple.bit_length() - 1)]
        self.head = unit(channels, width, ExactConv)
        self.encoders = nn.ModuleList([self._second(width), *(self._level(one, 2 * one) for one in widths)])
        self.upward = nn.ModuleList(self._upward(one) for one in widths[::-1])
        self.decoders = nn.ModuleList(self._level(2 * one, one) for one in widths[::-1])
        self.tail = zeroed(nn.Conv2d(width, channels, 1))

    def _level(self, channels: int, width: int) -> nn.Module:
        return nn.Sequential(unit(channels, width), self._second(width))

    def _second(self, width: int) -> nn.Module:
        return unit(width, width)

    def _upward(self, width: int) -> nn.Module:
        return nn.ConvTranspose2d(2 * width, width, 2, stride=2)

    def forward(self, image: Tensor) -> Tensor:
        features, skips = self.encoders[0](self.head(image)), []
        for encoder in self.encoders[1:]:
            skips.append(features)
            features = encoder(functional.max_pool2d(features, 2))
        for upward, decoder in zip(self.upward, self.decoders, strict=True):
            features = decoder(torch.cat([skips.pop(), upward(features)], 1))
        correction: Tensor = self.tail(features)
        return correction


class MrUnet(Unet):
    """Five poolings, and a shortcut inside each level."""

    size_multiple = min_size = 32

    def _second(self, width: int) -> nn.Module:
        return Shortcut(unit(width, width))


class SlmdUnet(Unet):
    """SLMD-Net's four levels, each a convolution unit and a residual unit; without its sigmoid, which only adds."""

    size_multiple = min_size = 8

    def _second(self, width: int) -> nn.Module:
        return Shortcut(unit(width, width), unit(width, width))

    def _upward(self, width: int) -> nn.Module:
        return nn.ConvTranspose2d(2 * width, width, 3, stride=2, padding=1, output_padding=1)
