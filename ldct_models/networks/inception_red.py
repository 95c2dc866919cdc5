"""The unpaired paper's generator: a residual encoder-decoder whose 3x3 layers have 5x5 ones beside them."""

from torch import Tensor, nn

from ldct_models.networks.layers import ExactConv, zeroed

_BLOCKS = 4

_Layer = type[nn.Conv2d] | type[nn.ConvTranspose2d]


class _Inception(nn.Module):
    """Two unpadded 3x3 layers reach as far as one 5x5, so the branches have one size and are added."""

    def __init__(self, layer: _Layer, width: int) -> None:
        super().__init__()
        self.first, self.second, self.wide = (layer(width, width, side) for side in (3, 3, 5))

    def forward(self, features: Tensor) -> Tensor:
        joined: Tensor = self.second(self.first(features).relu_()) + self.wide(features)
        return joined


class InceptionRed(nn.Module):
    """Nine 3x3 convolutions and nine transposed ones, with a shortcut across each level."""

    size_multiple = 1
    min_size = 19

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.head = ExactConv(channels, width, 3)
        self.encoders = nn.ModuleList(_Inception(nn.Conv2d, width) for _ in range(_BLOCKS))
        self.decoders = nn.ModuleList(_Inception(nn.ConvTranspose2d, width) for _ in range(_BLOCKS))
        self.tail = zeroed(nn.ConvTranspose2d(width, channels, 3))

    def forward(self, image: Tensor) -> Tensor:
        features, shortcuts = self.head(image).relu_(), []
        for encoder in self.encoders:
            shortcuts.append(features)
            features = encoder(features).relu_()
        for decoder in self.decoders:
            features = (decoder(features) + shortcuts.pop()).relu_()
        correction: Tensor = self.tail(features)
        return correction
