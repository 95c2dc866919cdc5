"""The default network: a shallow residual U that does most of its work at half the resolution."""

from torch import Tensor, nn

from ldct_models.networks.layers import ExactConv, Residual, zeroed


class Compact(nn.Module):
    """No normalisation layers, so there are no batch statistics to federate and slices stay independent."""

    size_multiple = 2
    min_size = 2

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.head = ExactConv(channels, width, 3, padding=1)
        self.encode = Residual(width)
        self.coarse = nn.Sequential(
            nn.Conv2d(width, 2 * width, 2, stride=2),
            *(Residual(2 * width) for _ in range(3)),
            nn.ConvTranspose2d(2 * width, width, 2, stride=2),
        )
        self.decode = Residual(width)
        self.tail = zeroed(nn.Conv2d(width, channels, 3, padding=1))

    def forward(self, image: Tensor) -> Tensor:
        features = self.encode(self.head(image))
        features = self.decode(self.coarse(features).add_(features))
        correction: Tensor = self.tail(features) / 2
        return correction
