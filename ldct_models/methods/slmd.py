"""SLMD-Net (Duan et al.): a few labelled slices, and a loss on many unlabelled ones."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ldct_models.data.lesion_insertion import generate_lesion_maps
from ldct_models.data.noise_sampling import sample_matched_noise
from ldct_models.data.patches import Patches, compute_tissue_weights
from ldct_models.data.random_source import RandomSource
from ldct_models.data.working_set import WorkingSets
from ldct_models.methods.base import Objective
from ldct_models.methods.supervised import Supervised, weighted_error
from ldct_models.networks.denoiser import Denoiser
from ldct_models.training.settings import Recipe

_LEVEL_SPREAD = 0.4
_KEPT_NOISE = 0.15
"""In a CT image's target. A material map keeps none."""
_SMOOTHING = 1e-4
_LABELLED_PARTS = 3


class Slmd(Supervised):
    def __init__(self, recipe: Recipe, denoiser: Denoiser) -> None:
        super().__init__(recipe, denoiser)
        self._unlabelled = Unlabelled(recipe, denoiser)

    def sample_patches(
        self, working_sets: WorkingSets, patch_count: int, random_source: RandomSource
    ) -> Sequence[Tensor]:
        labelled = super().sample_patches(working_sets, patch_count, random_source)
        return *labelled, *self._unlabelled.sample_patches(working_sets, patch_count, random_source)

    def loss(self, denoiser: Denoiser, batch: Sequence[Tensor], stage: int) -> Tensor:
        unlabelled = self._unlabelled.loss(denoiser, batch[_LABELLED_PARTS:], stage)
        return super().loss(denoiser, batch[:_LABELLED_PARTS], stage) + self.recipe.slmd.weight * unlabelled


class Unlabelled(Objective):
    def sample_patches(
        self, working_sets: WorkingSets, patch_count: int, random_source: RandomSource
    ) -> Sequence[Tensor]:
        patches = working_sets["unlabelled"].sample_patches(
            patch_count, self.recipe.patch_size, random_source
        )
        measured = patches.convert_to_task_units(patches.hu)
        mask = patches.valid_mask.float()
        if self.recipe.slmd.loss == "wls-tv":
            return measured, mask, _compute_whitening_matrices(patches), patches.inverse_noise_std
        noise_hu = sample_matched_noise(patches, random_source, _LEVEL_SPREAD)
        noise = patches.convert_to_task_units(patches.hu + noise_hu) - measured
        if not self.spot_weight:
            return measured, noise, torch.zeros_like(mask), mask / patches.variances
        lesions_hu, weight_map = generate_lesion_maps(measured, self.spot_weight, random_source)
        return measured, noise, lesions_hu, weight_map * mask / patches.variances

    def loss(self, denoiser: Denoiser, batch: Sequence[Tensor], stage: int) -> Tensor:
        of_form = self._fit_and_variation if self.recipe.slmd.loss == "wls-tv" else self._renoised
        return of_form(denoiser, *batch)

    def _renoised(
        self, denoiser: Denoiser, measured: Tensor, noise: Tensor, spots: Tensor, weights: Tensor
    ) -> Tensor:
        """The network's own estimate as the target, and that with fresh noise as the input."""
        with torch.no_grad(), denoiser.evaluating():
            estimate = target = denoiser(measured)
        if self.task.is_hu_image:
            target, weights = (
                estimate + _KEPT_NOISE * noise,
                weights * compute_tissue_weights(estimate + noise),
            )
        return weighted_error(denoiser, estimate + noise + spots, target + spots, weights)

    def _fit_and_variation(
        self, denoiser: Denoiser, measured: Tensor, mask: Tensor, whitening: Tensor, per_sigma: Tensor
    ) -> Tensor:
        """The paper's loss, in units of the noise: least squares on the energy images, and total variation."""
        output = denoiser(measured)
        misfit, scaled = (
            (whitening[..., None, None] * (output - measured)[:, None]).sum(2),
            output * per_sigma,
        )
        slopes = (
            scaled.diff(dim=2)[..., :-1].square() + scaled.diff(dim=3)[:, :, :-1].square() + _SMOOTHING
        ).sqrt()
        loss: Tensor = (misfit.square() * mask).mean() + self.recipe.slmd.variation * slopes.mean()
        return loss


def _compute_whitening_matrices(patches: Patches) -> Tensor:
    """Return (patches, energies, channels) matrices that take a residual to units of each energy's noise."""
    working_set = patches.working_set
    return (working_set.mixing_matrices * working_set.plane_variances.rsqrt()[..., None])[
        patches.example_indices
    ]
