"""Augment CT pairs, so that a network cannot memorise the noise and anatomy of a few slices."""

from functools import cache

import numpy as np
import torch
from scipy import fft
from torch import Tensor

from ldct_imaging.image import AIR_HU, BODY_HU
from ldct_models.data.patches import Patches
from ldct_models.data.random_source import RandomSource

_SMOOTHING_INTERVAL = 3
"""Every third patch is a candidate for a smoother kernel."""
_CUTOFFS = (0.22, 0.42)
"""In cycles per pixel."""
_MAX_EXPONENT = 20
"""Larger ones give denormal numbers, with which a CPU multiplies matrices many times more slowly."""
_MAX_REMAINING_VARIANCE = 0.45
"""A patch that would keep a larger fraction of its noise has a smooth kernel already."""
_MAX_NOISE_RATIO = 1.35
_MAX_CONTRAST_RATIO = 1.65
_MAX_SHIFT_HU = 60
_DISC_PROBABILITY = 0.1
_DISC_RADII = (10, 30)
_DISC_EDGE_WIDTH = 0.5
"""In pixels, like the radii."""
_DISC_CONTRASTS_HU = (200, 1300)
_FAT_HU = -200
"""From here down to air, the change of contrast and level fades to zero."""


def augment_pairs(patches: Patches, random_source: RandomSource) -> tuple[Tensor, Tensor, Tensor]:
    """Return the low dose, the full dose and the variance of their difference, each with one channel.

    Air and lung keep their own noise, which scanners clip. A patch keeps any offset between its doses.
    """
    planes, remaining_variance = apply_smoother_kernels(patches.hu, random_source)
    low, full = planes.chunk(2, 1)
    shape = remaining_variance.shape
    contrast = random_source.sample_log_uniform(1 / _MAX_CONTRAST_RATIO, _MAX_CONTRAST_RATIO, shape)
    shift = random_source.sample_uniform(-_MAX_SHIFT_HU, _MAX_SHIFT_HU, shape)
    level = contrast * random_source.sample_log_uniform(1 / _MAX_NOISE_RATIO, _MAX_NOISE_RATIO, shape)
    fading = ((full - AIR_HU) / (_FAT_HU - AIR_HU)).clamp_(0, 1)
    target = full.addcmul(fading, shift.addcmul(contrast - 1, full.clamp(min=_FAT_HU)))
    noise = low - full
    noise.addcmul_((full > BODY_HU) * (level - 1), noise - noise.mean((2, 3), keepdim=True))
    target += _generate_dense_discs(full, random_source)
    return target + noise, target, patches.variances * remaining_variance * level**2


def _generate_dense_discs(hu: Tensor, random_source: RandomSource) -> Tensor:
    """Return the HU to add to `hu`, (patches, 1, size, size): a uniform disc of bone density in some patches.

    Real bone is thin, and where the two doses come from different reconstruction programs its peaks differ. Without
    wide, dense regions that agree in both, a network extrapolates that difference to a shift of every high CT number.
    """
    shape = (len(hu), 1, 1, 1)
    size = hu.shape[-1]
    axis = torch.arange(size, device=hu.device)
    rows, columns = random_source.sample_uniform(0.25 * size, 0.75 * size, (2, *shape))
    radii = random_source.sample_uniform(*_DISC_RADII, shape)
    contrasts_hu = random_source.sample_uniform(*_DISC_CONTRASTS_HU, shape)
    contrasts_hu *= random_source.sample_uniform(0, 1, shape) < _DISC_PROBABILITY
    distances = torch.hypot(axis[:, None] - rows, axis - columns)
    return (radii - distances).div_(_DISC_EDGE_WIDTH).sigmoid_().mul_(contrasts_hu)


def apply_smoother_kernels(planes: Tensor, random_source: RandomSource) -> tuple[Tensor, Tensor]:
    """Low-pass some of the sharp pairs in `planes`, (patches, 2, size, size), as a standard kernel would.

    Returns the new planes, and (patches, 1, 1, 1): the fraction of each pair's noise variance that remains.
    """
    candidates = planes[::_SMOOTHING_INTERVAL]
    size = planes.shape[-1]
    shape = (len(candidates), 1, 1, 1)
    axis = torch.arange(size, device=planes.device) / (2 * size)
    relative = torch.hypot(axis[:, None], axis) / random_source.sample_log_uniform(*_CUTOFFS, shape)
    transfer = torch.exp(
        -(relative ** random_source.sample_log_uniform(2, 4, shape)).clamp_(max=_MAX_EXPONENT)
    )
    basis = _get_dct_matrix(size, planes.device)
    smoothed = basis.T @ ((basis @ candidates @ basis.T) * transfer) @ basis
    ratio = _compute_noise_variance(smoothed) / _compute_noise_variance(candidates)
    is_sharp = ratio < _MAX_REMAINING_VARIANCE
    result = planes.clone()
    result[::_SMOOTHING_INTERVAL] = torch.where(is_sharp, smoothed, candidates)
    remaining_variance = planes.new_ones(len(planes), 1, 1, 1)
    remaining_variance[::_SMOOTHING_INTERVAL] = torch.where(is_sharp, ratio, 1)
    return result, remaining_variance


def _compute_noise_variance(pairs: Tensor) -> Tensor:
    return pairs.diff(dim=1).var((2, 3), keepdim=True) + 1


@cache
def _get_dct_matrix(size: int, device: torch.device) -> Tensor:
    return torch.from_numpy(fft.dct(np.eye(size, dtype=np.float32), axis=0, norm="ortho")).to(device)
