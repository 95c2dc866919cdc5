"""A batch of square regions, with the metadata of the examples that they were cut from."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from ldct_imaging.image import AIR_HU
from ldct_imaging.physics.reconstruction import LOWEST_HU
from ldct_models.data.random_source import RandomSource

if TYPE_CHECKING:
    from ldct_models.data.working_set import WorkingSet

_SOFT_TISSUE_HU = (-250, 330)
_OTHER_TISSUE_WEIGHT = 0.3


class SupervisedBatch(NamedTuple):
    """Each tensor is (patches, channels, size, size), or broadcasts to that."""

    inputs: Tensor
    targets: Tensor
    weights: Tensor


class Patches(NamedTuple):
    hu: Tensor
    """(patches, planes, size, size)."""
    valid_mask: Tensor
    """(patches, 1, size, size); false for padding, and beyond the edge of a small slice."""
    centres: Tensor
    """(patches, 2): the row and column offsets from the centre of each patch's slice, in pixels."""
    working_set: WorkingSet
    example_indices: Tensor
    """(patches,): rows of the tables of `working_set`."""

    @property
    def variances(self) -> Tensor:
        """(patches, channels, 1, 1): the noise variance of each patch's example, in the task's unit."""
        return self.working_set.variances[self.example_indices][..., None, None]

    @property
    def inverse_noise_std(self) -> Tensor:
        return self.variances.rsqrt()

    def convert_to_task_units(self, hu: Tensor) -> Tensor:
        """Convert `hu`, planes of these patches, to HU, material fractions or line integrals."""
        if not self.working_set.is_dual_energy:
            return hu * self.working_set.plane_scale
        matrices = self.working_set.unmixing_matrices[self.example_indices]
        return torch.einsum("nme,nseyx->nsmyx", matrices, (hu - AIR_HU).unflatten(1, (-1, 2))).flatten(1, 2)

    def compute_loss_weights(self, input_hu: Tensor) -> Tensor:
        """Return (patches, 1, size, size) weights for the network input `input_hu`; 0 for invalid pixels."""
        if self.working_set.is_dual_energy:
            return self.valid_mask.float()
        return compute_tissue_weights(input_hu) * self.valid_mask


def compute_tissue_weights(input_hu: Tensor) -> Tensor:
    """Down-weight air, lung and dense bone, which are read in wide windows where noise matters less.

    The weights depend on the input: weights that depended on the target would bias CT numbers near the limits.
    """
    is_soft_tissue = (input_hu > _SOFT_TISSUE_HU[0]) & (input_hu < _SOFT_TISSUE_HU[1])
    return torch.where(is_soft_tissue, 1.0, _OTHER_TISSUE_WEIGHT)


def add_clipped_noise(hu: Tensor, noise_hu: Tensor) -> Tensor:
    """Add `noise_hu` to `hu`. Most scanners store nothing below -1024 HU, which clips half of the noise in air."""
    return (hu + noise_hu).maximum(hu.clamp(max=LOWEST_HU))


def apply_random_orientation(
    parts: Sequence[Tensor], size: int, random_source: RandomSource, *, transposes: bool = True
) -> list[Tensor]:
    """Flip each patch at random, identically in every part that is (patches, channels, `size`, `size`).

    With `transposes`, rows and columns may be swapped too. Parts of other shapes are returned unchanged.
    """
    orientations = random_source.sample_integers(8 if transposes else 4, [len(parts[0])])
    indices = _get_pixel_permutations(size, parts[0].device).index_select(0, orientations)[:, None]
    return [
        part.flatten(2).gather(2, indices.expand(-1, part.shape[1], -1)).view(part.shape)
        if part.shape[-1] == size
        else part
        for part in parts
    ]


@cache
def _get_pixel_permutations(size: int, device: torch.device) -> Tensor:
    """Return (8, `size` ** 2) source indices: the four flips, then their transposes."""
    pixels = torch.arange(size**2).view(size, size)
    flips = torch.stack([pixels, pixels.flip(0), pixels.flip(1), pixels.flip(0, 1)])
    return torch.cat([flips, flips.mT]).flatten(1).to(device)
