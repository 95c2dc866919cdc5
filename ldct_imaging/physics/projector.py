"""The one projector, for CPU and GPU.

Both directions are sums of linearly interpolated samples. Finding where to sample costs more than the
sampling, so slices lie along the last axis of a table and share that work: pass many at once.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from ldct_core.errors import FedctError
from ldct_imaging.physics.geometry import Geometry, centres

_SLICES_AT_ONCE = 64
_TERMS_AT_ONCE = 32
"""Rows of the image, or views of the sinogram, in one pass: few enough to stay in the processor's cache."""
_SAMPLES_AT_ONCE = {"cpu": 2**17}
_SAMPLES_ON_A_GPU = 2**24
_REMEMBERED_SAMPLES = 2**21
_MARGIN = 3
"""Zeros around each line of a table, one before it and two after, for samples that fall outside."""


class _Samples(NamedTuple):
    """Each of `outputs` gets the sum over a row of near * table[places] + far * table[places + 1]."""

    outputs: slice
    places: Tensor
    near: Tensor
    far: Tensor


class Projector:
    def __init__(self, geometry: Geometry, size: int, pixel_mm: float, device: torch.device) -> None:
        """Make one with `projector_for`, which keeps the sampling plans of small images."""
        if geometry.source_mm is not None and size * pixel_mm / 2**0.5 >= geometry.source_mm:
            raise FedctError(
                f"An image of {size * pixel_mm:g} mm reaches the source at {geometry.source_mm:g} mm."
            )
        self.geometry, self.size, self.pixel_mm, self.device = geometry, size, pixel_mm, device
        self._samples_at_once = _SAMPLES_AT_ONCE.get(device.type, _SAMPLES_ON_A_GPU)
        self._small = geometry.views * size * max(size, geometry.detectors) <= _REMEMBERED_SAMPLES
        self._terms = max(size, geometry.views) if self._small else _TERMS_AT_ONCE

    def project(self, images: Tensor) -> Tensor:
        """Line integrals (..., views, detectors) of (..., size, size), by Joseph's method. Differentiable."""
        self._require_shape(images, (self.size, self.size))
        result: Tensor = _Projection.apply(images, self)
        return result

    def adjoint(self, sinograms: Tensor) -> Tensor:
        """The exact transpose of `project`, for iterative methods. It is much slower than `back_project`."""
        self._require_shape(sinograms, (self.geometry.views, self.geometry.detectors))
        flat = (
            sinograms.reshape(-1, self.geometry.views * self.geometry.detectors).T
            * self._ray_lines[3][:, None]
        )
        size, slices = self.size, flat.shape[1]
        table = flat.new_zeros(2 * size * (size + _MARGIN), slices)
        for outputs, index, near, far in self._kept_ray_samples or self._ray_samples():
            for shift, weights in enumerate((near, far)):
                spread = weights[..., None] * flat[outputs, None]
                table[shift:].index_add_(0, index.flatten().long(), spread.view(-1, slices))
        rows, columns = table.view(2, size, size + _MARGIN, slices)[:, :, 1 : size + 1]
        images: Tensor = (rows + columns.transpose(0, 1)).permute(2, 0, 1)
        return images.reshape(*sinograms.shape[:-2], size, size)

    def back_project(self, sinograms: Tensor) -> Tensor:
        """The sum over views of the ray through each pixel; for a fan, weighted as FBP needs."""
        self._require_shape(sinograms, (self.geometry.views, self.geometry.detectors))
        parts = []
        for part in sinograms.reshape(-1, *sinograms.shape[-2:]).split(_SLICES_AT_ONCE):
            samples = self._kept_pixel_samples or self._pixel_samples()
            parts.append(_gather(_table(part), samples, self.size**2).T)
        return torch.cat(parts).view(*sinograms.shape[:-2], self.size, self.size)

    def matrix(self, view: int) -> csr_array:
        """One view of `project`, as (detectors, pixels)."""
        size, detectors = self.size, self.geometry.detectors
        start, slope, first_line, length_mm = (
            part[view * detectors : (view + 1) * detectors, None].cpu() for part in self._ray_lines
        )
        lines = torch.arange(size, dtype=torch.int32)
        index, near, far = _taps(start + slope * lines, size)
        along, weights = torch.stack([index - 1, index]), torch.stack([near, far]) * length_mm
        pixels = torch.where(first_line == 0, lines * size + along, along * size + lines)
        rays, inside = torch.arange(detectors).int()[:, None].expand_as(along), (along >= 0) & (along < size)
        places = rays[inside].numpy(), pixels[inside].numpy()
        return csr_array((weights[inside].numpy(), places), shape=(detectors, size * size))

    def _integrate(self, images: Tensor) -> Tensor:
        lengths_mm = self._ray_lines[3]
        parts = []
        for part in images.reshape(-1, self.size, self.size).split(_SLICES_AT_ONCE):
            table = _table(torch.cat([part, part.mT], 1))
            parts.append(_gather(table, self._kept_ray_samples or self._ray_samples(), len(lengths_mm)).T)
        sums = torch.cat(parts).mul_(lengths_mm)
        return sums.view(*images.shape[:-2], self.geometry.views, self.geometry.detectors)

    @cached_property
    def _ray_lines(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """A ray crosses line k of the image, a row or a column, at `start + k * slope` pixels along it."""
        theta, offset = (part.flatten() for part in self.geometry.rays())
        cos, sin, offset, middle = theta.cos(), theta.sin(), offset / self.pixel_mm, (self.size - 1) / 2
        by_rows = cos.abs() >= sin.abs()
        slope = torch.where(by_rows, sin / cos, cos / sin)
        start = middle + torch.where(by_rows, offset / cos, -offset / sin) - middle * slope
        first_line = torch.where(by_rows, 0, self.size).int().to(self.device)
        length_mm = self.pixel_mm / torch.maximum(cos.abs(), sin.abs())
        return self._here(start + 1), self._here(slope), first_line, self._here(length_mm)

    def _ray_samples(self) -> Iterator[_Samples]:
        start, slope, first_line, _ = self._ray_lines
        stride, rays = self.size + _MARGIN, max(1, self._samples_at_once // self._terms)
        for lines in torch.arange(self.size, dtype=torch.int32, device=self.device).split(self._terms):
            for first in range(0, len(start), rays):
                part = slice(first, first + rays)
                position = torch.addcmul(start[part, None], slope[part, None], lines.float())
                index, near, far = _taps(position, self.size)
                yield _Samples(
                    part, index.add_(lines * stride).add_(first_line[part, None] * stride), near, far
                )

    def _pixel_samples(self) -> Iterator[_Samples]:
        geometry, source_mm = self.geometry, self.geometry.source_mm
        along = self._here(centres(self.size, self.pixel_mm))
        x, y = along[None, :, None], -along[:, None, None]
        middle = (geometry.detectors - 1) / 2 + 1
        rows = max(1, self._samples_at_once // (self._terms * self.size))
        for views in torch.arange(geometry.views).split(self._terms):
            cos, sin = self._here(geometry.angles[views].cos()), self._here(geometry.angles[views].sin())
            starts = (views * (geometry.detectors + _MARGIN)).int().to(self.device)
            for top in range(0, self.size, rows):
                up = y[top : top + rows]
                if source_mm is None:
                    position = x * (cos / geometry.detector_mm) + (up * (sin / geometry.detector_mm) + middle)
                else:
                    across, depth = x * cos + up * sin, x * sin + (source_mm - up * cos)
                    position = torch.atan(across / depth).mul_(source_mm / geometry.detector_mm).add_(middle)
                index, near, far = _taps(position.flatten(0, 1), geometry.detectors)
                if source_mm is not None:
                    weight = source_mm**2 / (across.square_() + depth.square_()).flatten(0, 1)
                    near, far = near.mul_(weight), far.mul_(weight)
                yield _Samples(
                    slice(top * self.size, (top + rows) * self.size), index.add_(starts), near, far
                )

    @cached_property
    def _kept_ray_samples(self) -> list[_Samples]:
        return list(self._ray_samples()) if self._small else []

    @cached_property
    def _kept_pixel_samples(self) -> list[_Samples]:
        return list(self._pixel_samples()) if self._small else []

    def _here(self, tensor: Tensor) -> Tensor:
        return tensor.float().to(self.device)

    @staticmethod
    def _require_shape(tensor: Tensor, shape: tuple[int, int]) -> None:
        if tensor.shape[-2:] != shape or tensor.dtype != torch.float32:
            raise FedctError(
                f"Expected float32 (..., {shape[0]}, {shape[1]}), not {tensor.dtype} {tuple(tensor.shape)}."
            )


@lru_cache(maxsize=8)
def projector_for(
    geometry: Geometry, size: int, pixel_mm: float, device: str | torch.device = "cpu"
) -> Projector:
    """For square images of `size` pixels, centred on the axis of rotation."""
    return Projector(geometry, size, pixel_mm, torch.device(device))


class _Projection(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, projector: Projector) -> Tensor:
        context.projector = projector
        return projector._integrate(images)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.projector.adjoint(gradient), None


def _taps(position: Tensor, length: int) -> tuple[Tensor, Tensor, Tensor]:
    index = position.clamp_(0, length + 1).int()
    far = position.frac_()
    return index, 1 - far, far


def _table(lines: Tensor) -> Tensor:
    """(slices, lines, length) as (lines x (length + margin), slices)."""
    slices, count, length = lines.shape
    table = lines.new_zeros(count, length + _MARGIN, slices)
    table[:, 1 : length + 1] = lines.permute(1, 2, 0)
    return table.view(-1, slices)


def _gather(table: Tensor, plan: Iterable[_Samples], outputs: int) -> Tensor:
    result, shifted = table.new_zeros(outputs, table.shape[1]), table[1:]
    for part, index, near, far in plan:
        result[part] += functional.embedding_bag(index, table, mode="sum", per_sample_weights=near)
        result[part] += functional.embedding_bag(index, shifted, mode="sum", per_sample_weights=far)
    return result
