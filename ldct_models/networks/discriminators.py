"""Networks that tell real images from generated ones. They never leave a site."""

import math

from torch import Tensor, nn

_SLOPE = 0.2


class Discriminator(nn.Module):
    """Six 3x3 convolutions that double their channels and halve their size in twos.

    With `dense`, two dense layers give one verdict for each patch; at width 64 that is the paper's.
    Without, there is a verdict for each place in the patch, which learns from far fewer patches.
    """

    def __init__(self, width: int, patch_size: int, *, dense: bool) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        channels, size = 1, patch_size
        for wider in (width, 2 * width, 4 * width):
            layers += [nn.Conv2d(channels, wider, 3, padding=1), nn.LeakyReLU(_SLOPE)]
            layers += [nn.Conv2d(wider, wider, 3, stride=2, padding=1), nn.LeakyReLU(_SLOPE)]
            channels, size = wider, (size + 1) // 2
        for layer in layers:
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, _SLOPE)
        if dense:
            hidden = 16 * width
            layers += [nn.Flatten(), nn.Linear(channels * size**2, hidden), nn.LeakyReLU(_SLOPE)]
            layers += [nn.Linear(hidden, 1)]
        else:
            layers += [nn.Conv2d(channels, 1, 1)]
        self.layers = nn.Sequential(*layers)

    def forward(self, image: Tensor) -> Tensor:
        verdicts: Tensor = self.layers(image)
        return verdicts


class AttentionDiscriminator(nn.Module):
    """The artifact GAN's. With `attends`, a seventh convolution marks the places that the verdict rests on."""

    def __init__(self, width: int, patch_size: int, *, attends: bool) -> None:
        super().__init__()
        self.features = nn.Sequential(*(_wide(width if index else 1, width, 1) for index in range(6)))
        self.artifact_map = nn.Conv2d(width, 1, 5, padding=2) if attends else None
        self.verdict = nn.Sequential(
            _wide(width, 2 * width, 4),
            _wide(2 * width, 4 * width, 4),
            nn.Flatten(),
            nn.Linear(4 * width * math.ceil(patch_size / 16) ** 2, 16 * width),
            nn.ReLU(),
            nn.Linear(16 * width, 1),
            nn.Sigmoid(),
        )

    def forward(self, image: Tensor) -> Tensor:
        features = self.features(image)
        if self.artifact_map:
            features = features * self.artifact_map(features).sigmoid()
        verdicts: Tensor = self.verdict(features)
        return verdicts


def _wide(channels: int, width: int, stride: int) -> nn.Sequential:
    layer = nn.Conv2d(channels, width, 5, stride, padding=2)
    nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(layer, nn.ReLU(True))
