"""A denoiser that keeps small calcifications, trained in two stages."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ldct_models.data.lesion_insertion import CALCIFICATIONS, insert_lesions
from ldct_models.data.patches import SupervisedBatch
from ldct_models.data.random_source import RandomSource
from ldct_models.data.working_set import WorkingSets
from ldct_models.losses.perceptual import Vgg
from ldct_models.methods.supervised import Supervised
from ldct_models.networks.denoiser import Denoiser
from ldct_models.training.settings import Recipe

_SECOND_STAGE_RATE = 0.1
_SPOTS = CALCIFICATIONS._replace(diameters=(1.1, 5.5), pixels_per_lesion=200)
_SSIM_SIDE = 7
_ANCHOR_WEIGHT = 2


class Calcification(Supervised):
    """The stage follows from the job's progress, so it holds across rounds and restarts with nothing to store."""

    def __init__(self, recipe: Recipe, denoiser: Denoiser) -> None:
        super().__init__(recipe, denoiser)
        self._settings = settings = recipe.calcification
        # A method of the network, so that its weights are no part of the state that a site saves each round.
        self._distance = settings.vgg and Vgg.installed(settings.vgg).to(denoiser.device).distance

    def stage(self, progress: float) -> int:
        return int(progress >= self._settings.first_stage)

    def rate_factor(self, stage: int) -> float:
        return _SECOND_STAGE_RATE if stage and self._settings.first_stage else 1

    def sample_patches(
        self, working_sets: WorkingSets, patch_count: int, random_source: RandomSource
    ) -> Sequence[Tensor]:
        patches = self.cut_patches(working_sets, patch_count, random_source)
        low, full = patches.hu.chunk(2, 1)
        batch = SupervisedBatch(low, full, patches.compute_loss_weights(low) * patches.inverse_noise_std)
        return insert_lesions(batch, self._settings.spot_weight, random_source, [_SPOTS])

    def loss(self, denoiser: Denoiser, batch: Sequence[Tensor], stage: int) -> Tensor:
        (inputs, target, weights), settings = batch, self._settings
        output, window = denoiser(inputs), denoiser.task.window
        grey, true = ((one - window.low) / (window.high - window.low) for one in (output, target))
        loss: Tensor = ((output - target).abs() * weights).mean() + 1 - ssim(grey, true)
        # A loss that favours bright spots would otherwise raise every CT number a little.
        loss = loss + _ANCHOR_WEIGHT * (grey - true).mean((1, 2, 3)).abs().mean()
        if self._distance and stage:
            loss = loss + settings.perceptual_weight * self._distance(grey.clamp(0, 1), true.clamp(0, 1))
        return loss


def ssim(image: Tensor, reference: Tensor) -> Tensor:
    """For a peak of 1. Pooling, unlike the convolutions of torchmetrics, keeps float32 under autocast."""
    terms = torch.cat([image, reference, image * image + reference * reference, image * reference], 1)
    x, y, squares, product = functional.avg_pool2d(terms, _SSIM_SIDE, 1).chunk(4, 1)
    level = (2 * x * y + 0.01**2) / (x * x + y * y + 0.01**2)
    return (level * (2 * (product - x * y) + 0.03**2) / (squares - x * x - y * y + 0.03**2)).mean()
