"""The generator of the artifact-sensing GAN (Han et al. 2022)."""

from collections.abc import Collection
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from ldct_models.networks.direction_sensing import DirectionSensing
from ldct_models.networks.layers import ExactConv, Shortcut, zeroed

_WIDER = (1, 2, 4, 4)
"""The channels of each level, which the paper does not give."""
_ATTENTION_BLOCKS = 3
_SLOPE = 0.2


def _branch(width: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(width, width, 1),
        nn.LeakyReLU(_SLOPE, True),
        nn.Conv2d(width, width, 3, padding=2, dilation=2),
        nn.LeakyReLU(_SLOPE, True),
        nn.Conv2d(width, width, 1),
    )


def _resize(layer: type[nn.Conv2d] | type[nn.ConvTranspose2d], channels: int, width: int) -> list[nn.Module]:
    return [layer(channels, width, 4, 2, 1, bias=False), nn.BatchNorm2d(width), nn.LeakyReLU(_SLOPE, True)]


class ArtifactUnet(nn.Module):
    size_multiple = min_size = 2 ** (len(_WIDER) - 1)

    def __init__(self, channels: int, width: int, without: Collection[str] = ()) -> None:
        super().__init__()
        widths = list(pairwise(width * factor for factor in _WIDER))

        def residual(width: int) -> list[nn.Module]:
            return [] if "residual-blocks" in without else [Shortcut(*_branch(width))]

        self.head = ExactConv(channels, width, 3, padding=1)
        self.encoders = nn.ModuleList(
            nn.Sequential(*_resize(nn.Conv2d, one, wider), *residual(wider)) for one, wider in widths
        )
        self.attention = nn.ModuleList(_branch(width * _WIDER[-1]) for _ in range(_ATTENTION_BLOCKS))
        self.decoders = nn.ModuleList(
            nn.Sequential(*residual(wider), *_resize(nn.ConvTranspose2d, wider, one))
            for one, wider in widths[::-1]
        )
        self.tail = zeroed(nn.Conv2d(width, channels, 3, padding=1))
        self.sensing = (
            None if "direction-sensing" in without else DirectionSensing(channels, max(width // 4, 4))
        )

    def forward(self, image: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        """The correction, and the artifact mask where it has one."""
        mask = self.sensing(image) if self.sensing else None
        gate = 1 if mask is None else functional.avg_pool2d(mask, self.size_multiple)
        features, skips = functional.leaky_relu(self.head(image), _SLOPE), []
        for encoder in self.encoders:
            skips.append(features)
            features = encoder(features)
        for branch in self.attention:
            features = features + gate * branch(features)
        for decoder in self.decoders:
            features = decoder(features) + skips.pop()
        correction: Tensor = self.tail(features) / 2
        return correction if mask is None else (correction, mask)
