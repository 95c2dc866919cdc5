"""RED-CNN (Chen et al. 2017), without the last ReLU, which would cut off negative HU."""

from torch import Tensor, nn

from ldct_models.networks.layers import ExactConv, zeroed


class RedCnn(nn.Module):
    size_multiple = 1
    min_size = 21

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.head = ExactConv(channels, width, 5)
        self.encoders = nn.ModuleList(nn.Conv2d(width, width, 5) for _ in range(4))
        self.decoders = nn.ModuleList(nn.ConvTranspose2d(width, width, 5) for _ in range(4))
        self.tail = zeroed(nn.ConvTranspose2d(width, channels, 5))

    def forward(self, image: Tensor) -> Tensor:
        second = self.encoders[0](self.head(image).relu_()).relu_()
        fourth = self.encoders[2](self.encoders[1](second).relu_()).relu_()
        features = self.encoders[3](fourth).relu_()
        features = self.decoders[1]((self.decoders[0](features) + fourth).relu_()).relu_()
        features = self.decoders[3]((self.decoders[2](features) + second).relu_()).relu_()
        correction: Tensor = self.tail(features)
        return correction
