"""CT noise for patches, synthesised in the frequency domain.

Within a patch, FBP noise is nearly stationary, with the power spectrum f * transfer(f) ** 2 * variance(angle).
One FFT therefore replaces the back-projection of `ldct_imaging.physics.noise.insertion.make_noise`.
"""

import math
from functools import cache
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from ldct_imaging.physics.noise.exposure import CELL_MM, CELLS, COARSE
from ldct_imaging.physics.noise.insertion import compute_missing_variance
from ldct_imaging.physics.noise.texture import compute_transfer
from ldct_models.data.patches import Patches
from ldct_models.data.random_source import RandomSource

_FREQUENCY_BIN_COUNT = 256
"""From 0 to 1 cycle per pixel. A sharp kernel passes frequencies above 0.5, which the pixels alias."""
_LEVEL_GRID_SPACING = 16
"""In pixels. The noise level is computed on this grid and interpolated."""


class PatchNoiseModel(NamedTuple):
    """The noise of each plane of each patch. The first axis of every field is patches * planes."""

    ray_variances: Tensor
    """(n, views, grid, grid), in HU squared: of the ray of each view through points across the patch."""
    textures: Tensor
    """(n, 3): the fields of `Texture`."""
    pixel_mm: Tensor

    @classmethod
    def from_patches(cls, patches: Patches) -> Self:
        """Return the noise that the examples of `patches` already have."""
        rays, textures, pixel_mm = (
            table[patches.example_indices].flatten(0, 1) for table in patches.working_set.noise_tables
        )
        size = patches.hu.shape[-1]
        grid = torch.linspace(-size / 2, size / 2, size // _LEVEL_GRID_SPACING + 1, device=rays.device)
        centres = patches.centres.repeat_interleave(patches.hu.shape[1], 0)
        rows = centres[:, 0, None, None, None] + grid[:, None]
        columns = centres[:, 1, None, None, None] + grid
        angles = torch.arange(COARSE.views, device=rays.device)[:, None, None] * (math.pi / COARSE.views)
        offsets = (columns * angles.cos() - rows * angles.sin()) * pixel_mm[:, None, None, None] / CELL_MM
        detectors = (offsets.flatten(2) + (CELLS - 1) / 2).clamp_(0, CELLS - 1.001)
        lower = detectors.long()
        interpolated = rays.gather(2, lower).lerp_(rays.gather(2, lower + 1), detectors - lower)
        return cls(interpolated.view(offsets.shape), textures, pixel_mm)

    def compute_missing_noise(self, dose: Tensor | float) -> Self:
        """Return the noise to add for the fraction `dose` of the dose: a number, or (n, 1, 1, 1)."""
        gain_per_mm3 = compute_noise_gains(self.textures) / self.pixel_mm**3
        variances = compute_missing_variance(self.ray_variances, gain_per_mm3[:, None, None, None], dose)
        return self._replace(ray_variances=variances)

    def sample_noise(self, patches: Patches, random_source: RandomSource) -> Tensor:
        """Return noise in HU with the shape of `patches.hu`, and 0 at its invalid pixels."""
        size = patches.hu.shape[-1]
        frequency_bins, view_bins = _get_spectrum_bins(size, patches.hu.device)
        frequencies, transfers = _tabulate_transfers(self.textures)
        radial = (frequencies * transfers.square()).index_select(1, frequency_bins)
        angular = self.ray_variances.mean((2, 3)).index_select(1, view_bins)
        power = radial.mul_(angular).view(len(radial), -1, size, size // 2 + 1).sum(1)
        # In a real FFT, every column but 0 and the Nyquist frequency also stands for its negative.
        total_power = power.sum((1, 2)) + power[..., 1 : (size + 1) // 2].sum((1, 2))
        amplitudes = (power * (size**2 / total_power.clamp(min=1e-30))[:, None, None]).sqrt_()
        white = random_source.sample_normal([len(power), size, size])
        unit_noise: Tensor = torch.fft.irfft2(torch.fft.rfft2(white) * amplitudes, (size, size))
        levels = self.ray_variances.mean(1, keepdim=True).sqrt_()
        levels = functional.interpolate(levels, (size, size), mode="bilinear", align_corners=True)
        return (unit_noise * levels[:, 0]).view(patches.hu.shape) * patches.valid_mask


def compute_noise_gains(textures: Tensor) -> Tensor:
    """Return `Texture.noise_gain` for each row of `textures`, (n, 3)."""
    frequencies, transfers = _tabulate_transfers(textures)
    return 2 * (frequencies * transfers).square().mean(1)


def sample_matched_noise(patches: Patches, random_source: RandomSource, log_spread: float) -> Tensor:
    """Return new noise with the texture of each plane's own, and its level times at most exp(+-`log_spread`)."""
    levels = random_source.sample_uniform(-log_spread, log_spread, [len(patches.hu), 1, 1, 1]).exp_()
    return PatchNoiseModel.from_patches(patches).sample_noise(patches, random_source) * levels


def _tabulate_transfers(textures: Tensor) -> tuple[Tensor, Tensor]:
    frequencies = torch.linspace(0, 1, _FREQUENCY_BIN_COUNT, device=textures.device)
    cutoffs, steepnesses, boosts = textures.T[..., None]
    return frequencies, compute_transfer(frequencies, cutoffs, steepnesses, boosts)


@cache
def _get_spectrum_bins(size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the frequency bin and the view of each real-FFT coefficient and its three nearest aliases, flattened."""
    vertical = torch.fft.fftfreq(size)[:, None]
    horizontal = torch.fft.rfftfreq(size)
    vertical = torch.stack([vertical, vertical - torch.ones(1).copysign(vertical)])[:, None]
    horizontal = torch.stack([horizontal, horizontal - 1])[:, None]
    frequencies = torch.hypot(vertical, horizontal)
    frequency_bins = torch.where(frequencies < 1, frequencies * (_FREQUENCY_BIN_COUNT - 1), 0).round()
    view_bins = (torch.atan2(-vertical, horizontal) * (COARSE.views / math.pi)).round() % COARSE.views
    return frequency_bins.long().flatten().to(device), view_bins.long().flatten().to(device)
