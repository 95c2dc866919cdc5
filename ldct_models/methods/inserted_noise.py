"""Learn from routine-dose images alone, by giving them the noise of lower doses and other kernels."""

import torch
from torch import Tensor

from ldct_models.data.kinds import DataKind
from ldct_models.data.noise_sampling import PatchNoiseModel, compute_noise_gains
from ldct_models.data.patches import Patches, SupervisedBatch, add_clipped_noise
from ldct_models.data.random_source import RandomSource
from ldct_models.methods.base import KEPT_NOISE
from ldct_models.methods.supervised import Supervised

VALIDATION_DOSE = 0.25

_DOSES = (0.1, 0.35)
_OWN_KERNEL_PROBABILITY = 0.3
_CUTOFFS = (0.22, 0.62)
_STEEPNESSES = (2, 4)
_BOOSTS = (0, 0.8)
_KERNEL_GAINS = (0.7, 6.0)


class InsertedNoise(Supervised):
    kind: DataKind = "routine"

    def build_batch(self, patches: Patches, random_source: RandomSource) -> SupervisedBatch:
        count = len(patches.hu)
        doses = random_source.sample_log_uniform(*_DOSES, [count, 1, 1, 1])
        missing = PatchNoiseModel.from_patches(patches).compute_missing_noise(doses)
        random_textures = [
            random_source.sample_log_uniform(*_CUTOFFS, [count]),
            random_source.sample_uniform(*_STEEPNESSES, [count]),
            random_source.sample_uniform(*_BOOSTS, [count]),
        ]
        keeps_kernel = random_source.sample_uniform(0, 1, [count, 1]) < _OWN_KERNEL_PROBABILITY
        textures = torch.where(keeps_kernel, missing.textures, torch.stack(random_textures, 1))
        # The square root reflects that sharper kernels, though noisier, are used at higher doses.
        gains = (compute_noise_gains(textures) / compute_noise_gains(missing.textures)).sqrt()
        gains = gains.clamp(*_KERNEL_GAINS).view(doses.shape)
        inserted = missing._replace(ray_variances=missing.ray_variances * gains, textures=textures)
        noise = inserted.sample_noise(patches, random_source)
        # Where the image's own noise is below KEPT_NOISE of the total, the target keeps some of the added noise.
        added_variance_ratio = gains * (1 / doses - 1)
        retained_fraction = (KEPT_NOISE * (added_variance_ratio + 1) - 1).clamp(min=0) / added_variance_ratio
        low = add_clipped_noise(patches.hu, noise)
        variances = noise.square().mean((1, 2, 3), keepdim=True).clamp(min=1)
        return SupervisedBatch(
            inputs=low,
            targets=add_clipped_noise(patches.hu, retained_fraction * noise),
            weights=patches.compute_loss_weights(low) / variances,
        )


def simulate_validation_dose(patches: Patches) -> Tensor:
    """Return the planes of `patches` at `VALIDATION_DOSE`, with the same noise on every call."""
    missing = PatchNoiseModel.from_patches(patches).compute_missing_noise(VALIDATION_DOSE)
    return add_clipped_noise(patches.hu, missing.sample_noise(patches, RandomSource([1], patches.hu.device)))
