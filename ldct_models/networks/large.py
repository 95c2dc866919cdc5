"""For a GPU: the default network's design, with a third level and more blocks at each."""

from torch import Tensor, nn

from ldct_models.networks.layers import ExactConv, Residual, Shortcut, zeroed


def _level(width: int, below: int) -> nn.Sequential:
    """Two blocks, the levels `below` at half the size and twice the channels, and two more."""
    blocks: list[nn.Module] = [Residual(width) for _ in range(4)]
    if below:
        down, up = nn.Conv2d(width, 2 * width, 2, stride=2), nn.ConvTranspose2d(2 * width, width, 2, stride=2)
        blocks.insert(2, Shortcut(down, _level(2 * width, below - 1), up))
    return nn.Sequential(*blocks)


class Large(nn.Module):
    size_multiple = min_size = 4

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.head = ExactConv(channels, width, 3, padding=1)
        self.levels = _level(width, 2)
        self.tail = zeroed(nn.Conv2d(width, channels, 3, padding=1))

    def forward(self, image: Tensor) -> Tensor:
        correction: Tensor = self.tail(self.levels(self.head(image))) / 2
        return correction
