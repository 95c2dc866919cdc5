"""The noise that a scan would have had at a lower dose, made in the projections."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from ldct_imaging.errors import UnusableFileError
from ldct_imaging.image import Image, Mask, Pixels
from ldct_imaging.physics.fbp import filter_views, padded_length
from ldct_imaging.physics.geometry import Geometry
from ldct_imaging.physics.noise.exposure import (
    CELL_MM,
    CELLS,
    WATER_PER_MM,
    mean_over_views,
    outside_field,
    relative_variance,
)
from ldct_imaging.physics.noise.photon_counting import CHANNEL_MM, ELECTRONIC_VARIANCE, READINGS_A_TURN
from ldct_imaging.physics.noise.texture import Floats, Texture, band_variances, fit_texture, noise_level
from ldct_imaging.physics.projector import projector_for

_MAX_ELECTRONIC_SHARE = 0.12

_MAX_VIEWS = 576
_DETECTORS_A_PIXEL = 2
"""A sharp kernel passes frequencies that the pixels then alias, so the detectors must be finer than those."""
_DETECTORS_A_SIGMA = 6
"""The noise level is known only for coarse rays, so it is looked up at some detectors and interpolated."""


class NoiseReading(NamedTuple):
    """What one slice shows of its own noise."""

    outside: Mask
    relative_variance: Pixels
    bands: Floats | None


class NoiseModel(NamedTuple):
    ray_variance: Pixels
    """For each coarse ray, in HU squared: a pixel's noise variance is the mean over the rays through it."""
    texture: Texture
    pixel_mm: float

    def missing_variance(self, dose: float) -> Pixels:
        """Return the variance to add to each ray for the fraction `dose` of the scan's dose."""
        gain_per_mm3 = self.texture.noise_gain / self.pixel_mm**3
        return compute_missing_variance(torch.tensor(self.ray_variance), gain_per_mm3, dose).numpy()


def compute_missing_variance(
    ray_variance: torch.Tensor, gain_per_mm3: torch.Tensor | float, dose: torch.Tensor | float
) -> torch.Tensor:
    """Return what `ray_variance`, in HU squared, lacks at the fraction `dose` of its dose. Arguments broadcast.

    Poisson variance grows as 1 / dose, and electronic variance as its square. `gain_per_mm3` is the kernel's
    noise gain over the cube of the pixel size.
    """
    hu_squared_at_one_photon = (
        (1000 / WATER_PER_MM) ** 2 * math.pi**2 / READINGS_A_TURN * CHANNEL_MM * gain_per_mm3
    )
    electronic = ray_variance / (ray_variance + hu_squared_at_one_photon / ELECTRONIC_VARIANCE)
    return ray_variance * (
        1 / dose - 1 + (1 / dose**2 - 1 / dose) * electronic.clamp(max=_MAX_ELECTRONIC_SHARE)
    )


def read_noise(image: Image, pixel_mm: float) -> NoiseReading:
    outside = outside_field(image)
    rays = relative_variance(image.hu, outside, pixel_mm)
    sigma = np.sqrt(mean_over_views(rays, image.hu.shape, pixel_mm))
    return NoiseReading(outside, rays, band_variances(image.hu, ~outside, sigma, pixel_mm))


def noise_model(reading: NoiseReading, pixel_mm: float, texture: Texture | None = None) -> NoiseModel:
    """Dose tags are often absent or wrong, so the level comes from the image. So does the texture, if not given."""
    if reading.bands is None:
        raise UnusableFileError("it shows too little noisy soft tissue to measure the noise in")
    texture = texture or fit_texture([reading.bands], pixel_mm)
    return NoiseModel(
        reading.relative_variance * np.float32(noise_level(reading.bands, texture, pixel_mm) ** 2),
        texture,
        pixel_mm,
    )


class Region(NamedTuple):
    """A square of a slice that is to get noise."""

    ray_variance: Pixels
    texture: Texture
    pixel_mm: float
    centre: tuple[float, float] = (0, 0)
    """Down and across from the slice's centre, in pixels."""


def _ray_sigmas(regions: Sequence[Region], geometry: Geometry) -> torch.Tensor:
    """The standard deviation of each ray of `geometry`, whose pitch is in pixels, about the centre of each region."""
    coarse = torch.from_numpy(np.stack([region.ray_variance for region in regions]))[:, None]
    coarse = torch.cat([coarse, coarse[:, :, :1].flip(3)], 2)  # 180 degrees is 0 degrees, mirrored
    down, across, pixel_mm = torch.tensor([[*region.centre, region.pixel_mm] for region in regions]).T[
        ..., None, None
    ]
    angles = geometry.angles.float()[:, None]
    edge = geometry.offsets_mm[-1].item()
    offsets = torch.linspace(-edge, edge, geometry.detectors // _DETECTORS_A_SIGMA + 2)
    offsets_mm = (offsets + across * angles.cos() - down * angles.sin()) * pixel_mm
    along = offsets_mm / (CELL_MM * (CELLS - 1) / 2)
    grid = torch.stack([along, (2 * angles / math.pi - 1).expand_as(along)], -1)
    some = functional.grid_sample(coarse, grid, align_corners=True, padding_mode="border")[:, 0].sqrt_()
    return functional.interpolate(some, geometry.detectors, mode="linear", align_corners=True)


def make_noise(regions: Sequence[Region], size: int, rngs: Sequence[np.random.Generator]) -> Pixels:
    """(regions, size, size) in HU: independent noise in each ray, filtered by the kernel and back-projected.

    At the counts of a clinical scan, Poisson noise after the logarithm is Gaussian with the same variance.
    `rngs` has a generator for each of `regions`, so that none depends on the others.
    """
    geometry = Geometry.covering(size, 1.0, min(2 * size, _MAX_VIEWS), detectors_a_pixel=_DETECTORS_A_PIXEL)
    length = padded_length(geometry.detectors)
    frequency = np.fft.rfftfreq(length, geometry.detector_mm).astype(np.float64)
    responses = np.array([frequency * region.texture.transfer(frequency) for region in regions])
    responses /= np.sqrt(np.mean(responses**2, axis=1, keepdims=True) * geometry.views)
    responses /= np.sinc(frequency * geometry.detector_mm) ** 2  # undo the blur of linear interpolation

    shape = (geometry.views, geometry.detectors)
    rays = torch.from_numpy(np.stack([rng.standard_normal(shape, np.float32) for rng in rngs]))
    rays *= _ray_sigmas(regions, geometry)
    noise: Pixels = (
        projector_for(geometry, size, 1.0)
        .back_project(filter_views(rays, torch.from_numpy(responses)))
        .numpy()
    )
    return noise
