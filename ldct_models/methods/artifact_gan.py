"""The artifact-sensing GAN (Han et al. 2022)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ldct_models.data.random_source import RandomSource
from ldct_models.data.working_set import WorkingSets
from ldct_models.methods.base import OwnParameters
from ldct_models.methods.supervised import Supervised
from ldct_models.networks.denoiser import Denoiser, seeded
from ldct_models.networks.discriminators import AttentionDiscriminator
from ldct_models.training.settings import Recipe

_JUDGE_RATE = 5e-4


class ArtifactGan(Supervised):
    def __init__(self, recipe: Recipe, denoiser: Denoiser) -> None:
        super().__init__(recipe, denoiser)
        self._settings = settings = recipe.artifact_gan
        with seeded(2):
            self.judge = AttentionDiscriminator(
                settings.judge_width, recipe.patch_size, attends=settings.attention
            )
        self.judge.to(memory_format=torch.channels_last)

    def own_parameters(self) -> list[OwnParameters]:
        return [OwnParameters(list(self.judge.parameters()), _JUDGE_RATE, adversary=True)]

    def sample_patches(
        self, working_sets: WorkingSets, patch_count: int, random_source: RandomSource
    ) -> Sequence[Tensor]:
        patches = self.cut_patches(working_sets, patch_count, random_source)
        low, full = patches.hu.chunk(2, 1)
        artifact_mask = (low - full).abs() * patches.inverse_noise_std > self._settings.mask_threshold
        return low, full, patches.compute_loss_weights(low) * patches.inverse_noise_std, artifact_mask.float()

    def loss(self, denoiser: Denoiser, batch: Sequence[Tensor], stage: int) -> Tensor:
        (inputs, target, weights, artifacts), settings = batch, self._settings
        output, mask = denoiser.with_mask(inputs)
        loss: Tensor = ((output - target).abs() * weights).mean()
        if mask is not None:
            loss = loss + settings.mask_weight * (mask.float() - artifacts).square().mean()
        shown = torch.cat([target, output]).clamp(*denoiser.task.window) / denoiser.task.scale
        on_real, on_fake = self.judge(shown).float().chunk(2)
        judging = (on_real - 1).square().mean() + on_fake.square().mean()
        torch.autograd.backward(judging, inputs=list(self.judge.parameters()), retain_graph=True)
        loss += settings.adversarial_weight * (on_fake - 1).square().mean()
        return loss
