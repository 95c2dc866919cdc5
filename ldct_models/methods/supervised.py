"""Learn from aligned low-dose and full-dose slices."""

from collections.abc import Sequence

from torch import Tensor

from ldct_models.data.augmentation import augment_pairs
from ldct_models.data.kinds import DataKind
from ldct_models.data.lesion_insertion import insert_lesions
from ldct_models.data.patches import Patches, SupervisedBatch
from ldct_models.data.random_source import RandomSource
from ldct_models.data.working_set import WorkingSets
from ldct_models.methods.base import Objective
from ldct_models.networks.denoiser import Denoiser


class Supervised(Objective):
    """Squared error as a share of the noise, so that smooth kernels count as much as sharp ones."""

    kind: DataKind = "pairs"

    def sample_patches(
        self, working_sets: WorkingSets, patch_count: int, random_source: RandomSource
    ) -> Sequence[Tensor]:
        batch = self.build_batch(self.cut_patches(working_sets, patch_count, random_source), random_source)
        return insert_lesions(batch, self.spot_weight, random_source) if self.spot_weight else batch

    def loss(self, denoiser: Denoiser, batch: Sequence[Tensor], stage: int) -> Tensor:
        return weighted_error(denoiser, *batch)

    def cut_patches(
        self, working_sets: WorkingSets, patch_count: int, random_source: RandomSource
    ) -> Patches:
        return working_sets[self.kind].sample_patches(patch_count, self.recipe.patch_size, random_source)

    def build_batch(self, patches: Patches, random_source: RandomSource) -> SupervisedBatch:
        if self.recipe.augment and self.task.is_hu_image:
            low, full, variances = augment_pairs(patches, random_source)
        else:
            low, full = patches.convert_to_task_units(patches.hu).chunk(2, 1)
            variances = patches.variances
        return SupervisedBatch(low, full, patches.compute_loss_weights(low) / variances)


class SparseView(Supervised):
    kind: DataKind = "sparse"


def weighted_error(denoiser: Denoiser, inputs: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    error: Tensor = ((denoiser(inputs) - target).square() * weights).mean()
    return error
