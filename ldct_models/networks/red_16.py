"""The calcification paper's network: a residual encoder-decoder of sixteen 3x3 layers."""

from torch import Tensor, nn

from ldct_models.networks.layers import ExactConv, zeroed

_INNER_LAYERS = 7


class Red16(nn.Module):
    """Eight unpadded convolutions and eight transposed ones, with a shortcut from every second."""

    size_multiple = 1
    min_size = 17

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.head = ExactConv(channels, width, 3)
        self.encoders = nn.ModuleList(nn.Conv2d(width, width, 3) for _ in range(_INNER_LAYERS))
        self.decoders = nn.ModuleList(nn.ConvTranspose2d(width, width, 3) for _ in range(_INNER_LAYERS))
        self.tail = zeroed(nn.ConvTranspose2d(width, channels, 3))

    def forward(self, image: Tensor) -> Tensor:
        features, shortcuts = self.head(image).relu_(), []
        for index, encoder in enumerate(self.encoders):
            if index % 2:
                shortcuts.append(features)
            features = encoder(features).relu_()
        for index, decoder in enumerate(self.decoders):
            features = (decoder(features) + shortcuts.pop() if index % 2 else decoder(features)).relu_()
        correction: Tensor = self.tail(features)
        return correction
