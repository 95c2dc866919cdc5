"""The batch of each training step, sampled for many steps at a time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched

import torch
from torch import Tensor

from ldct_models.data.examples import Data
from ldct_models.data.kinds import DataKind
from ldct_models.data.patches import apply_random_orientation
from ldct_models.data.random_source import RandomSource
from ldct_models.data.working_set import WorkingSet, WorkingSets
from ldct_models.methods.base import Objective

_CPU_CHUNK_PIXELS = 2**18
"""Small enough for the processor's cache."""
_GPU_CHUNK_PIXELS = 2**23
"""Large enough to amortise the few hundred kernel launches of a chunk."""


class BatchLoader:
    """Keeps the working sets of the latest call on `device`, so that the next call uploads only new examples."""

    def __init__(self, objectives: Mapping[str, Objective], device: torch.device) -> None:
        self._objectives = objectives
        self._device = device
        self._working_sets: dict[DataKind, WorkingSet] = {}

    def iterate_batches(
        self, objective_by_step: Mapping[int, str], data: Data, seed: Sequence[int]
    ) -> Iterator[Sequence[Tensor]]:
        """Yield a batch from `data` for each step. They depend only on the arguments and the type of device."""
        self._working_sets = {kind: self._load_working_set(kind, data) for kind in data if data[kind]}
        recipe = next(iter(self._objectives.values())).recipe
        chunk_pixels = _CPU_CHUNK_PIXELS if self._device.type == "cpu" else _GPU_CHUNK_PIXELS
        step_count = len(objective_by_step)
        chunk_count = math.ceil(step_count * recipe.batch_size * recipe.patch_size**2 / chunk_pixels)
        for steps in batched(objective_by_step, math.ceil(step_count / chunk_count), strict=False):
            random_source = RandomSource([*seed, steps[0]], self._device)
            names = [objective_by_step[step] for step in steps]
            batches = {
                name: sample_batches(
                    self._objectives[name], self._working_sets, names.count(name), random_source
                )
                for name in dict.fromkeys(names)
            }
            yield from (batches[name].pop() for name in names)

    def _load_working_set(self, kind: DataKind, data: Data) -> WorkingSet:
        previous = self._working_sets.get(kind)
        if previous and [example.key for example in previous.examples] == [
            example.key for example in data[kind]
        ]:
            return previous
        working_set = WorkingSet(data[kind], self._device)
        if working_set.fits_on_gpu:
            working_set.load_pixels(previous)
        return working_set


def sample_batches(
    objective: Objective, working_sets: WorkingSets, batch_count: int, random_source: RandomSource
) -> list[Sequence[Tensor]]:
    """Return `batch_count` batches for `objective.loss`, with each patch in a random orientation."""
    recipe = objective.recipe
    parts = objective.sample_patches(working_sets, batch_count * recipe.batch_size, random_source)
    parts = apply_random_orientation(
        parts, recipe.patch_size, random_source, transposes=objective.task.transposes
    )
    return list(zip(*(part.split(recipe.batch_size) for part in parts), strict=True))
