"""Training examples: aligned planes of one slice, and what is known of their noise."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ldct_imaging.dual_energy import Mixing
from ldct_imaging.image import BODY_HU, Image, Mask, Pixels, robust_sigma
from ldct_imaging.physics.noise.exposure import mean_over_views
from ldct_imaging.physics.noise.insertion import NoiseModel, noise_model, read_noise
from ldct_models.data.kinds import DataKind

PADDING = np.iinfo(np.int16).min
"""Stands for a pixel outside the field of view in an example's planes."""
GRID = 8

_INTEGRAL_STEP = 4e-4
_THROUGH_THE_BODY = 0.3
_LEAST_VARIANCE = 1.0
_LEAST_MATERIAL_VARIANCE = 1e-6


class Notes(NamedTuple):
    variances: tuple[float, ...]
    """For each of the task's channels: the variance in the body of the input minus its reference, or of the noise."""
    body_cells: NDArray[np.int16]
    """(cells, 2): the row and column of each grid cell that lies in the body."""
    noise: tuple[NoiseModel, ...] = ()
    """Of each plane, where the example has no reference."""
    mixing: Mixing | None = None
    """Where the planes come in twos, at the low energy and at the high."""
    step: float = 1
    """What 1 in a plane stands for, where that is not an HU."""

    @property
    def plane_variances(self) -> Pixels:
        """Of the noise in each plane, in HU, where the example has no reference."""
        weights = np.square(np.linalg.inv(self.mixing.matrix)) if self.mixing else np.ones((1, 1))
        return np.linalg.solve(weights, self.variances).astype(np.float32).clip(_LEAST_VARIANCE)


class Example(Protocol):
    """The input, and then what it is compared with: its full-dose partner, or its neighbours in a volume."""

    @property
    def notes(self) -> Notes: ...

    @property
    def shape(self) -> tuple[int, ...]:
        """Of `planes()`."""

    @property
    def key(self) -> Hashable:
        """Equal only for examples with the same pixels."""

    def planes(self) -> NDArray[np.int16]:
        """(planes, rows, columns) in whole HU or steps. May be a fresh memory map, so take a patch and let it go."""


Data = Mapping[DataKind, Sequence[Example]]


class HeldExample(NamedTuple):
    """An `Example` in memory."""

    pixels: NDArray[np.int16]
    notes: Notes

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape

    @property
    def key(self) -> int:
        return id(self.pixels)

    def planes(self) -> NDArray[np.int16]:
        return self.pixels


def pair_example(low: Sequence[Image], full: Sequence[Image], mixing: Mixing | None = None) -> HeldExample:
    """Each side is one image, or with `mixing` one at each energy."""
    images = [*low, *full]
    padding = np.any([image.padding for image in images], axis=0)
    body = _body(full[0].hu, padding)
    before, after = (np.array([image.hu for image in side]) for side in (low, full))
    if mixing:
        before, after = mixing.materials(before), mixing.materials(after)
    least = _LEAST_MATERIAL_VARIANCE if mixing else _LEAST_VARIANCE
    variances = tuple(max(float(np.square(plane)[body].mean()), least) for plane in before - after)
    return _example(images, padding, Notes(variances, _cells(body), mixing=mixing))


def single_example(images: Sequence[Image], pixel_mm: float, mixing: Mixing | None = None) -> HeldExample:
    """Raises `UnusableFileError` where the noise cannot be measured."""
    readings = [read_noise(image, pixel_mm) for image in images]
    models = tuple(noise_model(reading, pixel_mm) for reading in readings)
    outside = np.any([reading.outside for reading in readings], axis=0)
    body = _body(images[0].hu, outside)
    variances = np.array(
        [mean_over_views(model.ray_variance, body.shape, pixel_mm)[body].mean() for model in models]
    ).clip(_LEAST_VARIANCE)
    if mixing:
        variances = np.square(np.linalg.inv(mixing.matrix)) @ variances
    return _example(images, outside, Notes(tuple(variances.tolist()), _cells(body), models, mixing))


def volume_example(centre: Image, before: Image, after: Image) -> HeldExample:
    padding = centre.padding | before.padding | after.padding
    body = _body(centre.hu, padding)
    # Each slice has half of the variance.
    sigma = min(robust_sigma((centre.hu - one.hu)[body]) for one in (before, after))
    variance = max(float(sigma**2 / 2), _LEAST_VARIANCE)
    return _example([centre, before, after], padding, Notes((variance,), _cells(body)))


def sinogram_example(integrals: Pixels, reference: Pixels) -> HeldExample:
    """Each side is (energies, views, detectors)."""
    starved = (
        np.maximum(integrals, reference).max(0) >= -int(PADDING) * _INTEGRAL_STEP
    )  # beyond what a plane holds
    body = _body(reference[0], starved, _THROUGH_THE_BODY)
    variances = tuple(
        max(float(np.square(one)[body].mean()), _INTEGRAL_STEP**2) for one in integrals - reference
    )
    planes = [Image(plane / np.float32(_INTEGRAL_STEP), starved) for plane in (*integrals, *reference)]
    return _example(planes, starved, Notes(variances, _cells(body), step=_INTEGRAL_STEP))


def _body(hu: Pixels, padding: Mask, above: float = BODY_HU) -> Mask:
    body = (hu > above) & ~padding
    return body if body[::GRID, ::GRID].any() else np.ones_like(body)


def _cells(body: Mask) -> NDArray[np.int16]:
    return np.argwhere(body[::GRID, ::GRID]).astype(np.int16)


def _example(images: Sequence[Image], padding: Mask, notes: Notes) -> HeldExample:
    planes = np.rint([image.hu for image in images]).clip(PADDING + 1, -PADDING - 1).astype(np.int16)
    planes[:, padding] = PADDING
    return HeldExample(planes, notes)
