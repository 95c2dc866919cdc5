"""SDN-GMM (Shi et al. 2021): denoise dual-energy sinograms, with a Gaussian mixture as the model of their noise."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ldct_models.data.kinds import DataKind
from ldct_models.data.random_source import RandomSource
from ldct_models.data.working_set import WorkingSets
from ldct_models.methods.supervised import Supervised
from ldct_models.networks.denoiser import Denoiser
from ldct_models.training.settings import Recipe

_STEP = 0.05
"""How far each batch moves the mixture's statistics."""
_VARIANCE_FLOOR = 0.05
"""Without one, the loss would fall without bound for a network that removes nothing."""


class Mixture(nn.Module):
    """Zero-mean Gaussians over the two energies, fitted by stepwise EM (Cappe and Moulines 2009)."""

    shares: Tensor
    moments: Tensor

    def __init__(self, components: int) -> None:
        super().__init__()
        self.register_buffer("shares", torch.full((components,), 1 / components))
        scales = torch.logspace(-0.5, 0.5, components) * self.shares
        self.register_buffer("moments", scales[:, None, None] * torch.eye(2))

    @property
    def covariances(self) -> Tensor:
        floor = _VARIANCE_FLOOR * torch.eye(2, device=self.shares.device)
        return self.moments / self.shares[:, None, None] + floor

    def fit(self, noise: Tensor) -> Tensor:
        """One step of EM on (samples, 2). Returns the part of the expected log-loss that depends on the samples."""
        # Torch's own inverse and determinant wait for the device.
        low, between, _, high = self.covariances.flatten(1).T
        determinants = low * high - between.square()
        inverses = torch.stack([high, -between, -between, low], 1) / determinants[:, None]
        with torch.autocast(noise.device.type, enabled=False):
            products = (noise[:, :, None] * noise[:, None]).flatten(1)
            distances = inverses @ products.T / 2
            with torch.no_grad():
                responsibilities = (
                    (self.shares.log() - determinants.log() / 2)[:, None] - distances
                ).softmax(0)
                self.shares.lerp_(responsibilities.mean(1).clamp(min=1e-6), _STEP)
                self.moments.lerp_((responsibilities @ products / len(noise)).view_as(self.moments), _STEP)
        loss: Tensor = (responsibilities * distances).sum(0).mean()
        return loss


class SdnGmm(Supervised):
    """All three terms are in units of the noise."""

    kind: DataKind = "sinograms"

    def __init__(self, recipe: Recipe, denoiser: Denoiser) -> None:
        super().__init__(recipe, denoiser)
        self.mixture = Mixture(recipe.sdn_gmm.components)

    def sample_patches(
        self, working_sets: WorkingSets, patch_count: int, random_source: RandomSource
    ) -> Sequence[Tensor]:
        patches = self.cut_patches(working_sets, patch_count, random_source)
        low, full = patches.convert_to_task_units(patches.hu).chunk(2, 1)
        return low, full, patches.inverse_noise_std * patches.valid_mask

    def loss(self, denoiser: Denoiser, batch: Sequence[Tensor], stage: int) -> Tensor:
        (inputs, target, weights), settings = batch, self.recipe.sdn_gmm
        output = denoiser(inputs)
        scaled = output * weights
        variation = scaled.diff(dim=2).abs().mean() + scaled.diff(dim=3).abs().mean()
        loss: Tensor = ((output - target).abs() * weights).mean() + settings.variation * variation
        if settings.mixture_weight:
            removed = ((output - inputs) * weights).movedim(1, -1).reshape(-1, 2)
            loss = loss + settings.mixture_weight * self.mixture.fit(removed)
        return loss
