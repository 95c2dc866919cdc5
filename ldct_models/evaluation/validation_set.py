"""Score a denoiser on examples that it was not trained on, against the best reference that they offer."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch

from ldct_imaging.image import Mask, Pixels
from ldct_imaging.metrics.full_reference import Scores, Window, score
from ldct_models.data.examples import Example
from ldct_models.data.kinds import Reference
from ldct_models.data.working_set import WorkingSet
from ldct_models.methods.inserted_noise import simulate_validation_dose
from ldct_models.methods.neighbours import compute_neighbour_target
from ldct_models.networks.denoiser import Denoiser

REGION = 128
"""The side of the regions that stand in for whole slices, where those would cost as much as training."""

_REGIONS_A_SLICE = 4
_PIXELS_AT_ONCE = 8 * REGION**2


class HeldOut(NamedTuple):
    inputs: Pixels
    """(regions, channels, size, size), in the task's unit."""
    references: Pixels
    measured: Mask

    @classmethod
    def regions(
        cls, reference: Reference, examples: Sequence[Example], count: int, size: int = REGION
    ) -> Self:
        """The same every time."""
        patches = WorkingSet(examples, torch.device("cpu")).get_fixed_patches(count, size)
        valid_mask = patches.valid_mask
        if reference in ("full dose", "all views"):
            inputs, references = patches.convert_to_task_units(patches.hu).chunk(2, 1)
        elif reference == "inserted noise":
            inputs = patches.convert_to_task_units(simulate_validation_dose(patches))
            references = patches.convert_to_task_units(patches.hu)
        else:
            inputs = patches.hu[:, :1]
            references, agreement_mask = compute_neighbour_target(patches)
            valid_mask = valid_mask & agreement_mask
        return cls(inputs.numpy(), references.numpy(), valid_mask.numpy())

    @classmethod
    def of_slice(cls, reference: Reference, example: Example) -> Self:
        """The whole slice; or regions of it, where noise has to be made for them."""
        if reference == "inserted noise":
            return cls.regions(reference, [example], _REGIONS_A_SLICE)
        _, rows, columns = example.shape
        inputs, references, measured = cls.regions(reference, [example], 1, max(rows, columns))
        return cls(
            inputs[..., :rows, :columns], references[..., :rows, :columns], measured[..., :rows, :columns]
        )

    def score_input(self, window: Window) -> Scores:
        return self._score(self.inputs, window)

    def score_output(self, denoiser: Denoiser) -> Scores:
        step = max(1, _PIXELS_AT_ONCE // self.inputs.shape[-1] ** 2)
        outputs = [
            denoiser.predict(self.inputs[start : start + step]) for start in range(0, len(self.inputs), step)
        ]
        return self._score(np.concatenate(outputs), denoiser.task.window)

    def _score(self, images: Pixels, window: Window) -> Scores:
        """Each channel as one mosaic, so that a nearly empty region cannot dominate."""
        width = images.shape[-1]
        measured = self.measured.reshape(-1, width)
        return Scores.mean(
            [
                score(image.reshape(-1, width), reference.reshape(-1, width), measured, window)
                for image, reference in zip(
                    images.swapaxes(0, 1), self.references.swapaxes(0, 1), strict=True
                )
            ]
        )
