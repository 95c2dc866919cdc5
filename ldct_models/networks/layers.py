"""Parts that several networks share."""

import torch
from torch import Tensor, nn


class ExactConv(nn.Conv2d):
    """For a first layer: bfloat16 would round bone and lung to steps of several HU before it had seen them."""

    def forward(self, image: Tensor) -> Tensor:
        kind = image.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else image.dtype
        with torch.autocast(kind, enabled=False):
            return super().forward(image).to(dtype).contiguous(memory_format=torch.channels_last)


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        result: Tensor = self.second(self.first(features).relu_()).add_(features)
        return result


class Shortcut(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.branch = nn.Sequential(*layers)

    def forward(self, features: Tensor) -> Tensor:
        result: Tensor = features + self.branch(features)
        return result


def unit(channels: int, width: int, layer: type[nn.Conv2d] = nn.Conv2d) -> nn.Sequential:
    return nn.Sequential(
        layer(channels, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU(True)
    )


def zeroed[Layer: nn.Module](layer: Layer) -> Layer:
    """For a last layer, so that a new network corrects nothing."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
