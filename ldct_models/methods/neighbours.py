"""Learn from low-dose volumes alone: where the anatomy agrees, a neighbouring slice is a target with other noise."""

from functools import cache

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ldct_models.data.kinds import DataKind
from ldct_models.data.patches import Patches, SupervisedBatch
from ldct_models.data.random_source import RandomSource
from ldct_models.methods.supervised import Supervised

_WINDOW_SIZE = 7
_SMOOTHING_SIZE = 5
_MAX_MEAN_DIFFERENCE_HU = 30
_MAX_ENERGY = 3
"""In noise variances of one slice. Two slices of the same anatomy differ by 2."""
_RETAINED_NOISE = 0.1
_MISMATCH_WEIGHT = 0.05
"""Where no neighbour agrees, the target is the input. With zero weight, the network would be free to blur it."""


class Neighbours(Supervised):
    kind: DataKind = "volumes"

    def build_batch(self, patches: Patches, random_source: RandomSource) -> SupervisedBatch:
        centre = patches.hu[:, :1]
        target, agreement_mask = compute_neighbour_target(patches)
        weights = torch.where(agreement_mask, 1, _MISMATCH_WEIGHT) * patches.compute_loss_weights(centre)
        return SupervisedBatch(centre, target.lerp(centre, _RETAINED_NOISE), weights / patches.variances)


def compute_neighbour_target(patches: Patches) -> tuple[Tensor, Tensor]:
    """Return the centre slice with the fine detail of the neighbours that agree with it, and the mask where any does.

    Coarse differences between slices are mostly anatomy, so they are left out.
    """
    centre = patches.hu[:, :1]
    differences = patches.hu[:, 1:] - centre
    means = _compute_local_mean(differences, _WINDOW_SIZE)
    detail = differences - _compute_local_mean(means, _SMOOTHING_SIZE)
    energy = _compute_local_mean(detail.square(), _WINDOW_SIZE)
    agrees = ((means.abs() < _MAX_MEAN_DIFFERENCE_HU) & (energy < _MAX_ENERGY * patches.variances)).float()
    agreeing_count = agrees.sum(1, keepdim=True)
    change = (detail * agrees).sum(1, keepdim=True) / agreeing_count.clamp(min=1)
    return centre + change, agreeing_count > 0


def _compute_local_mean(planes: Tensor, window_size: int) -> Tensor:
    matrix = _get_box_filter_matrix(planes.shape[-1], window_size, planes.device)
    return matrix @ planes @ matrix.T


@cache
def _get_box_filter_matrix(size: int, window_size: int, device: torch.device) -> Tensor:
    return torch.from_numpy(ndimage.uniform_filter1d(np.eye(size, dtype=np.float32), window_size, 0)).to(
        device
    )
