"""Learn from unpaired low-dose and routine-dose images, with a second generator that goes the other way."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ldct_models.data.noise_sampling import sample_matched_noise
from ldct_models.data.patches import add_clipped_noise
from ldct_models.data.random_source import RandomSource
from ldct_models.data.working_set import WorkingSets
from ldct_models.methods.base import Objective, OwnParameters
from ldct_models.networks.denoiser import Denoiser, seeded
from ldct_models.networks.discriminators import Discriminator
from ldct_models.networks.noise_generator import NoiseGenerator
from ldct_models.training.settings import Recipe


class _Form(NamedTuple):
    judge_width: int
    judge_rate: float
    reverse_rate: float
    adversarial_weight: float
    """Of the denoiser's adversarial loss. The reverse generator's is 1."""


_FORMS = {"noise": _Form(8, 2e-3, 1e-2, 0.003), "paper": _Form(64, 2e-4, 2e-4, 1.0)}
_REAL = 0.9
_PAPER_CYCLE_WEIGHT = 10
_ROUTINE_CYCLE_WEIGHT = 0.3
"""Its target has noise of its own, which the denoiser should not learn to keep."""
_LEVEL_SPREAD = 0.6
_KEPT_NOISE = 0.1
_ANCHOR_SIDE = 12
_GRAIN_SIDE = 5
_JUDGED_HU = (-160, 240)


class _Cycles(NamedTuple):
    fake_low: Tensor
    fake_full: Tensor
    error: Tensor


class CycleGan(Objective):
    def __init__(self, recipe: Recipe, denoiser: Denoiser) -> None:
        super().__init__(recipe, denoiser)
        self._as_published = recipe.cyclegan.form == "paper"
        self._form = _FORMS[recipe.cyclegan.form]
        self.reverse = (
            Denoiser(denoiser.task_name, denoiser.settings, seed=1)
            if self._as_published
            else NoiseGenerator()
        )
        with seeded(2):
            self.judges = nn.ModuleList(
                Discriminator(self._form.judge_width, recipe.patch_size, dense=self._as_published)
                for _ in range(2)
            )

    def own_parameters(self) -> list[OwnParameters]:
        return [
            OwnParameters(list(self.reverse.parameters()), self._form.reverse_rate),
            OwnParameters(list(self.judges.parameters()), self._form.judge_rate, adversary=True),
        ]

    def sample_patches(
        self, working_sets: WorkingSets, patch_count: int, random_source: RandomSource
    ) -> Sequence[Tensor]:
        low = working_sets["low"].sample_patches(patch_count, self.recipe.patch_size, random_source)
        full = working_sets["routine"].sample_patches(patch_count, self.recipe.patch_size, random_source)
        if self._as_published:
            return low.variances.sqrt(), low.hu, full.hu
        noise = sample_matched_noise(low, random_source, _LEVEL_SPREAD)
        full_weights = _ROUTINE_CYCLE_WEIGHT * full.compute_loss_weights(full.hu + noise) / low.variances
        low_weights = low.compute_loss_weights(low.hu) / low.variances
        return low.variances.sqrt(), low.hu, full.hu, noise, full_weights, low_weights

    def loss(self, denoiser: Denoiser, batch: Sequence[Tensor], stage: int) -> Tensor:
        sigma, low, full, *_ = batch
        cycles = self._through_networks if self._as_published else self._through_noise
        fake_low, fake_full, loss = cycles(denoiser, batch[1:])

        # Neither generator may move a local mean: that would shift CT numbers or redraw anatomy.
        moved = [fake_full - low, *[fake_low - full] * self._as_published]
        for change in moved:
            loss = loss + functional.avg_pool2d(change / sigma, _ANCHOR_SIDE).square().mean()

        judging = loss.new_zeros(())
        weights = (self._form.adversarial_weight, 1)
        for judge, real, fake, weight in zip(
            self.judges, (full, low), (fake_full, fake_low), weights, strict=True
        ):
            on_real, on_fake = judge(_grain(torch.cat([real, fake])) / sigma.mean()).float().chunk(2)
            judging = judging + (on_real - _REAL).square().mean() + on_fake.square().mean()
            loss = loss + weight * (on_fake - _REAL).square().mean()
        torch.autograd.backward(judging, inputs=list(self.judges.parameters()), retain_graph=True)
        return loss

    def _through_noise(self, denoiser: Denoiser, batch: Sequence[Tensor]) -> _Cycles:
        """Fresh noise cannot bring back a low-dose image, so both cycles close on the clean side."""
        low, full, drawn, *weights = batch
        noise, fake_full = self.reverse(drawn), denoiser(low)
        # The reverse generator answers to its discriminator alone. The cycles would only teach it to add nothing.
        clean, added = torch.cat([full, fake_full.detach()]), torch.cat([noise.detach(), drawn])
        back = denoiser(add_clipped_noise(clean, added))
        error = ((back - clean - _KEPT_NOISE * added).square() * torch.cat(weights)).mean()
        return _Cycles(full + noise, fake_full, error)

    def _through_networks(self, denoiser: Denoiser, batch: Sequence[Tensor]) -> _Cycles:
        low, full = batch
        fake_low = self.reverse(full)
        fake_full, back = denoiser(torch.cat([low, fake_low])).chunk(2)
        error = (back - full).abs().mean() + (self.reverse(fake_full) - low).abs().mean()
        return _Cycles(fake_low, fake_full, _PAPER_CYCLE_WEIGHT * error / denoiser.task.scale)


def _grain(image: Tensor) -> Tensor:
    """The fine texture of soft tissue. Shown anatomy, a discriminator would ask for the other patients'."""
    smooth = functional.avg_pool2d(image, _GRAIN_SIDE, 1, _GRAIN_SIDE // 2, count_include_pad=False)
    elsewhere = ((smooth < _JUDGED_HU[0]) | (smooth > _JUDGED_HU[1])).float()
    return (image - smooth) * (1 - functional.max_pool2d(elsewhere, _GRAIN_SIDE, 1, _GRAIN_SIDE // 2))
