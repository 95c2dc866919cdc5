"""Paste synthetic findings into training pairs. Real ones are so rare, and so like noise, that training erases them."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ldct_imaging.phantoms.lesion_shapes import spot_shapes
from ldct_models.data.patches import SupervisedBatch
from ldct_models.data.random_source import RandomSource


class LesionType(NamedTuple):
    diameters: tuple[float, float]
    """The range, in pixels."""
    contrasts_hu: tuple[float, float]
    can_be_dark: bool
    pixels_per_lesion: int
    weight: float = 1


CALCIFICATIONS = LesionType((2.2, 5.5), (140, 600), can_be_dark=False, pixels_per_lesion=500)
"""To keep smaller ones, a network must let some peaks of the noise through."""
FAINT_LESIONS = LesionType((5, 12), (8, 60), can_be_dark=True, pixels_per_lesion=700, weight=0.6)
"""They extend below the noise level. A network that learns a threshold makes fainter ones harder to detect."""

_DEFAULT_TYPES = (CALCIFICATIONS, FAINT_LESIONS)
_MAX_BLUR = 0.7
_MAX_STRETCH = 1.5
_TEMPLATE_SIZE = 17
_TEMPLATE_COUNT = 512
_REFERENCE_CONTRAST_HU = 250
_TISSUE_HU = (-200, 300)


def insert_lesions(
    batch: SupervisedBatch,
    weight: float,
    random_source: RandomSource,
    lesion_types: Sequence[LesionType] = _DEFAULT_TYPES,
) -> SupervisedBatch:
    """Add the same lesions to the inputs and the targets of `batch`. See `generate_lesion_maps`."""
    lesions_hu, weight_map = generate_lesion_maps(batch.targets, weight, random_source, lesion_types)
    return SupervisedBatch(batch.inputs + lesions_hu, batch.targets + lesions_hu, batch.weights * weight_map)


def generate_lesion_maps(
    hu: Tensor,
    weight: float,
    random_source: RandomSource,
    lesion_types: Sequence[LesionType] = _DEFAULT_TYPES,
) -> tuple[Tensor, Tensor]:
    """Return the HU to add to `hu`, (patches, 1, size, size), and the factor on each pixel's loss weight.

    Each lesion has a random position in soft tissue, size, shape, sharpness and contrast. A calcification of
    250 HU counts as `weight` additional pixels, and a fainter lesion as more.
    """
    patch_count, _, size, _ = hu.shape
    padded_size = size + _TEMPLATE_SIZE
    maps = hu.new_zeros(2, patch_count, padded_size, padded_size)
    axis = torch.arange(_TEMPLATE_SIZE, device=hu.device)
    template_offsets = (axis[:, None] * padded_size + axis).flatten()
    for lesion_type in lesion_types:
        shape = [round(hu.numel() / lesion_type.pixels_per_lesion)]
        patch_indices = random_source.sample_integers(patch_count, shape)
        rows, columns = random_source.sample_integers(size, [2, *shape])
        background_hu = hu[patch_indices, 0, rows, columns]
        # Lesions outside tissue get zero amplitude: removing them would make a GPU wait for their count.
        is_in_tissue = (background_hu > _TISSUE_HU[0]) & (background_hu < _TISSUE_HU[1])
        contrasts_hu = random_source.sample_log_uniform(*lesion_type.contrasts_hu, shape)
        loss_weights = weight * lesion_type.weight * _REFERENCE_CONTRAST_HU / contrasts_hu
        if lesion_type.can_be_dark:
            contrasts_hu = contrasts_hu.copysign(random_source.sample_uniform(-1, 1, shape))
        amplitudes = torch.stack([contrasts_hu, loss_weights]) * is_in_tissue
        templates = _get_templates(lesion_type.diameters, hu.device)
        lesions = templates.index_select(1, random_source.sample_integers(_TEMPLATE_COUNT, shape))
        corners = (patch_indices * padded_size + rows) * padded_size + columns
        addresses = (corners[:, None] + template_offsets).flatten().expand(2, -1)
        maps.flatten(1).scatter_add_(1, addresses, lesions.mul_(amplitudes[..., None]).flatten(1))
    inner = slice(_TEMPLATE_SIZE // 2, _TEMPLATE_SIZE // 2 + size)
    return maps[0, :, None, inner, inner], 1 + maps[1, :, None, inner, inner]


@cache
def _get_templates(diameters: tuple[float, float], device: torch.device) -> Tensor:
    """Return (2, templates, pixels): each shape, and its core, normalised so that all sizes count equally."""
    rng = np.random.default_rng(0)
    shapes = spot_shapes(
        _TEMPLATE_SIZE,
        np.exp(rng.uniform(np.log(diameters[0]), np.log(diameters[1]), _TEMPLATE_COUNT)).astype(np.float32),
        offsets=rng.uniform(-0.5, 0.5, (_TEMPLATE_COUNT, 2)),
        blur=_MAX_BLUR * rng.random(_TEMPLATE_COUNT) ** 2,
        stretch=rng.uniform(1, _MAX_STRETCH, _TEMPLATE_COUNT) ** 0.5,
        turns=rng.uniform(0, np.pi, _TEMPLATE_COUNT),
    )
    cores = shapes**3 / (shapes**4).sum((1, 2), keepdims=True)
    return torch.from_numpy(np.stack([shapes, cores])).flatten(2).to(device)
