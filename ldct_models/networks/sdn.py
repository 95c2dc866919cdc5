"""The sinogram denoising network of Shi et al. (2021)."""

from torch import Tensor, nn

from ldct_models.networks.layers import ExactConv, Shortcut, zeroed

_BLOCKS = 5


def _unit(channels: int, width: int, layer: type[nn.Conv2d] = nn.Conv2d) -> nn.Sequential:
    return nn.Sequential(layer(channels, width, 3, padding=1), nn.ReLU(True), nn.BatchNorm2d(width))


class Sdn(nn.Module):
    """Twelve convolutions: in, five residual blocks of two, and out."""

    size_multiple = min_size = 1

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.head = _unit(channels, width, ExactConv)
        self.blocks = nn.Sequential(
            *(Shortcut(_unit(width, width), _unit(width, width)) for _ in range(_BLOCKS))
        )
        self.tail = zeroed(nn.Conv2d(width, channels, 3, padding=1))

    def forward(self, image: Tensor) -> Tensor:
        correction: Tensor = self.tail(self.blocks(self.head(image))) / 4
        return correction
