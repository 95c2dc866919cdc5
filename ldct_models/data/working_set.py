"""The examples of one data kind, as tables on the training device from which patches are sampled."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ldct_imaging.image import AIR_HU
from ldct_imaging.physics.noise.insertion import NoiseModel
from ldct_models.data.examples import GRID, PADDING, Example
from ldct_models.data.kinds import DataKind
from ldct_models.data.patches import Patches
from ldct_models.data.random_source import RandomSource

_OUTSIDE_BODY_PROBABILITY = 0.08
_MAX_GPU_MEMORY_FRACTION = 0.25
"""Of the free memory. A working set exists twice while the next one replaces it."""


class NoiseTables(NamedTuple):
    """The fields of `NoiseModel`, each with the leading axes (examples, planes)."""

    ray_variances: Tensor
    textures: Tensor
    pixel_mm: Tensor


class WorkingSet:
    """The pixels stay memory-mapped until `load_pixels` copies them to the device."""

    def __init__(self, examples: Sequence[Example], device: torch.device) -> None:
        """`examples` must not be empty, and must all have the same number of planes."""
        self.examples = list(examples)
        self.device = device
        self._notes = [example.notes for example in examples]
        self.is_dual_energy = self._notes[0].mixing is not None
        self.plane_scale = self._notes[0].step
        self.variances = self._upload([notes.variances for notes in self._notes])
        cell_counts = np.array([len(notes.body_cells) for notes in self._notes])
        self._cell_counts = self._upload(cell_counts, np.int64)
        self._cell_offsets = self._upload(cell_counts.cumsum() - cell_counts, np.int64)
        self._body_cells = self._upload(np.concatenate([notes.body_cells for notes in self._notes]), np.int16)
        self._plane_count = examples[0].shape[0]
        self._slice_shapes = self._upload([example.shape[1:] for example in examples], np.int64)
        self._pixel_counts = [math.prod(example.shape) for example in examples]
        self._resident_pixels: Tensor | None = None

    @cached_property
    def mixing_matrices(self) -> Tensor:
        """(examples, energies, materials); 1 x 1 identities for single-energy examples."""
        return self._upload([notes.mixing.matrix if notes.mixing else np.eye(1) for notes in self._notes])

    @cached_property
    def unmixing_matrices(self) -> Tensor:
        return self._upload(np.linalg.inv([notes.mixing.matrix for notes in self._notes if notes.mixing]))

    @cached_property
    def plane_variances(self) -> Tensor:
        """(examples, planes): the noise variance in HU squared, for examples without a reference."""
        return self._upload([notes.plane_variances for notes in self._notes])

    @cached_property
    def noise_tables(self) -> NoiseTables:
        """Only examples without a reference have noise models."""

        def tabulate(get_field: Callable[[NoiseModel], ArrayLike]) -> Tensor:
            return self._upload(np.array([list(map(get_field, notes.noise)) for notes in self._notes]))

        return NoiseTables(
            ray_variances=tabulate(lambda model: model.ray_variance),
            textures=tabulate(lambda model: model.texture),
            pixel_mm=tabulate(lambda model: model.pixel_mm),
        )

    @property
    def fits_on_gpu(self) -> bool:
        if self.device.type != "cuda":
            return False
        free_bytes, _ = torch.cuda.mem_get_info(self.device)
        return 2 * sum(self._pixel_counts) < _MAX_GPU_MEMORY_FRACTION * free_bytes

    def load_pixels(self, previous: WorkingSet | None = None) -> None:
        """Make the pixels resident on the device. Examples that `previous` holds there are not read again."""
        resident: dict[Hashable, Tensor] = {}
        if previous and previous._resident_pixels is not None:
            keys = (example.key for example in previous.examples)
            resident = dict(zip(keys, previous._resident_pixels.split(previous._pixel_counts), strict=True))
        self._resident_pixels = torch.cat(
            [
                resident[example.key]
                if example.key in resident
                else self._upload(example.planes(), np.int16).flatten()
                for example in self.examples
            ]
        )

    def sample_patches(self, patch_count: int, size: int, random_source: RandomSource) -> Patches:
        """Cut `patch_count` patches of `size` pixels a side from random examples, mostly inside the body."""
        indices = random_source.sample_integers(len(self.examples), [patch_count])
        return self._cut_patches(indices, size, random_source, _OUTSIDE_BODY_PROBABILITY)

    def get_fixed_patches(self, patch_count: int, size: int) -> Patches:
        """Cut the same `patch_count` body regions of `size` pixels on every call, from each example in turn."""
        indices = torch.arange(patch_count, device=self.device) % len(self.examples)
        return self._cut_patches(indices, size, RandomSource([0], self.device), 0)

    def _cut_patches(
        self, indices: Tensor, size: int, random_source: RandomSource, outside_body_probability: float
    ) -> Patches:
        count = len(indices)
        shapes = self._slice_shapes[indices]
        cells = self._cell_offsets[indices] + random_source.sample_integers(
            self._cell_counts[indices], [count]
        )
        centres = torch.where(
            random_source.sample_uniform(0, 1, [count, 1]) < outside_body_probability,
            random_source.sample_integers(shapes, [count, 2]),
            self._body_cells[cells].long() * GRID + random_source.sample_integers(GRID, [count, 2]),
        )
        corners = (centres - size // 2).minimum(shapes - size).clamp(min=0)
        if self._resident_pixels is None:
            stored = self._read_mapped_patches(indices, corners, size)
        else:
            stored = self._gather_resident_patches(self._resident_pixels, indices, corners, size)
        valid_mask = stored[:, :1] != PADDING
        hu = stored.float().masked_fill_(~valid_mask, AIR_HU if self.plane_scale == 1 else 0)
        return Patches(hu, valid_mask, corners + (size - shapes) / 2, self, indices)

    def _read_mapped_patches(self, indices: Tensor, corners: Tensor, size: int) -> Tensor:
        stored = np.full((len(indices), self._plane_count, size, size), PADDING, np.int16)
        by_example = defaultdict(list)
        for patch_index, (index, corner) in enumerate(zip(indices.tolist(), corners.tolist(), strict=True)):
            by_example[index].append((patch_index, *corner))
        for index, regions in by_example.items():
            planes = self.examples[index].planes()
            for patch_index, top, left in regions:
                region = planes[:, top : top + size, left : left + size]
                stored[patch_index, :, : region.shape[1], : region.shape[2]] = region
        return torch.from_numpy(stored).to(self.device)

    def _gather_resident_patches(self, pixels: Tensor, indices: Tensor, corners: Tensor, size: int) -> Tensor:
        plane_sizes = self._slice_shapes[:, 0] * self._slice_shapes[:, 1]
        first_planes = (plane_sizes.cumsum(0) - plane_sizes)[indices, None] * self._plane_count
        plane_offsets = first_planes + plane_sizes[indices, None] * self._create_range(self._plane_count)
        row_counts, column_counts = self._slice_shapes[indices].T[..., None, None, None]
        rows = corners[:, 0, None, None, None] + self._create_range(size)[:, None]
        columns = corners[:, 1, None, None, None] + self._create_range(size)
        is_inside = (rows < row_counts) & (columns < column_counts)
        addresses = plane_offsets[..., None, None] + (rows * column_counts + columns) * is_inside
        return pixels.take(addresses).masked_fill_(~is_inside, PADDING)

    def _create_range(self, length: int) -> Tensor:
        return torch.arange(length, device=self.device)

    def _upload(self, values: ArrayLike, dtype: type[np.generic] = np.float32) -> Tensor:
        return torch.from_numpy(np.require(values, dtype, "W")).to(self.device)


WorkingSets = Mapping[DataKind, WorkingSet]
