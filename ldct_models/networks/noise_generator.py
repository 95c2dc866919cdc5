"""A reverse generator that can change noise and nothing else. It never leaves a site."""

import torch
from torch import Tensor, nn

_KNOTS = 8
_KNOT_SPACING = 0.1
"""In cycles a pixel."""
_MOST_GAIN = 1.4
"""Left unbounded, it goes on to imitate the fine anatomy of the low-dose patients."""


class NoiseGenerator(nn.Module):
    """Takes noise as the physics predicts it, and learns a gain for each spatial frequency."""

    def __init__(self) -> None:
        super().__init__()
        self.level = nn.Parameter(torch.zeros(1))
        self.gains = nn.Parameter(torch.zeros(_KNOTS))

    def forward(self, noise: Tensor) -> Tensor:
        size, device = noise.shape[-1], noise.device
        frequency = torch.fft.fftfreq(size, device=device)[:, None].hypot(
            torch.fft.rfftfreq(size, device=device)
        )
        tents = (
            1 - (frequency[..., None] / _KNOT_SPACING - torch.arange(_KNOTS, device=device)).abs()
        ).clamp(min=0)
        gains = _MOST_GAIN ** (self.level + (tents * self.gains).sum(-1)).tanh()
        shaped: Tensor = torch.fft.irfft2(torch.fft.rfft2(noise) * gains, (size, size))
        return shaped
