"""What a method gives the trainer."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from ldct_models.data.random_source import RandomSource
from ldct_models.data.working_set import WorkingSets
from ldct_models.networks.denoiser import Denoiser
from ldct_models.training.settings import Recipe

KEPT_NOISE = 0.2
"""A full-dose image has this share of a low-dose one's noise, and looks natural for it. Targets keep as much."""


class Objective(nn.Module, ABC):
    """A loss for the shared denoiser. Its own `state_dict` stays at the site, and rolls back with a round."""

    def __init__(self, recipe: Recipe, denoiser: Denoiser) -> None:
        super().__init__()
        self.recipe, self.task = recipe, denoiser.task
        self.spot_weight = recipe.spot_weight * self.task.is_hu_image

    @abstractmethod
    def sample_patches(
        self, working_sets: WorkingSets, patch_count: int, random_source: RandomSource
    ) -> Sequence[Tensor]:
        """Sample the tensors that `loss` receives, on the device of `working_sets`.

        Args:
            working_sets: The site's training examples, by data kind.
            patch_count: Size of the first axis of every returned tensor.
            random_source: The only permitted source of randomness, so that a repeated round gives the same batches.
        """

    @abstractmethod
    def loss(self, denoiser: Denoiser, batch: Sequence[Tensor], stage: int) -> Tensor:
        """Return the loss of `batch`: one step's rows of what `sample_patches` returned, in random orientations.

        A GPU records this once for each stage, so it must read no value back and keep its state in place.
        """

    def stage(self, progress: float) -> int:
        """`progress` runs from 0 to 1 over the job."""
        return 0

    def rate_factor(self, stage: int) -> float:
        """On the schedule's learning rate."""
        return 1

    def own_parameters(self) -> list[OwnParameters]:
        """What the objective learns for itself."""
        return []


class OwnParameters(NamedTuple):
    tensors: list[nn.Parameter]
    rate: float
    adversary: bool = False
    """An adversary does not descend the loss; `loss` itself gives it a gradient."""
