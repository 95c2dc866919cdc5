"""For a slow machine: all of its work is at half the resolution."""

from torch import Tensor, nn
from torch.nn import functional

from ldct_models.networks.layers import ExactConv, Residual, zeroed


class Small(nn.Module):
    size_multiple = min_size = 2

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.head = ExactConv(channels, width, 4, stride=2, padding=1)
        self.blocks = nn.Sequential(*(Residual(width) for _ in range(4)))
        self.tail = zeroed(nn.Conv2d(width, 4 * channels, 3, padding=1))

    def forward(self, image: Tensor) -> Tensor:
        return functional.pixel_shuffle(self.tail(self.blocks(self.head(image))), 2) / 2
