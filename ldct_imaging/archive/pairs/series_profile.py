"""Measure what one series shows by itself: its noise, and a thumbnail by which to find its partner."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from ldct_core.deterministic import evenly_spaced
from ldct_imaging.archive.pairs.noise_measurement import (
    MAX_ROUTINE_NOISE_INDEX,
    MAX_USUAL_NOISE_INDEX,
    compute_roughness,
    estimate_noise_index,
    supports_noise_index,
)
from ldct_imaging.archive.pairs.pixel_cache import ImageLoader, PixelCache
from ldct_imaging.archive.series import Series
from ldct_imaging.dicom.frames import Frame
from ldct_imaging.image import Image

THUMBNAIL_SIZE = 4

_SAMPLE_COUNT = 3
_CONCLUSIVE_INDEX = 0.7 * MAX_ROUTINE_NOISE_INDEX
"""Below this in the middle slice, no other slice is decoded."""
_DEFAULT_THICKNESS_MM = 1.0


class SeriesProfile(NamedTuple):
    thumbnail: list[int]
    """Mean HU in 4 x 4 regions of the middle slice; empty if that is unreadable."""
    roughness_hu: float
    """A rough measure of the noise in the middle slice, comparable between series with equal settings."""
    noise_index: float | None
    """See `estimate_noise_index`."""
    unit_error: str
    """Why the values are not HU, if that holds for every sampled slice; otherwise empty."""

    @property
    def is_unusually_noisy(self) -> bool:
        return self.noise_index is not None and self.noise_index > MAX_USUAL_NOISE_INDEX

    @property
    def is_too_noisy_for_routine_dose(self) -> bool:
        return self.noise_index is not None and self.noise_index > MAX_ROUTINE_NOISE_INDEX


def measure_profiles(series_list: Sequence[Series], cache: PixelCache) -> dict[Series, SeriesProfile]:
    """Return the profile of each of `series_list`. Most need one decoded slice, and none more than three."""
    samples = [_select_sample_frames(series) for series in series_list]
    results = cache.measure_all(
        "Measuring noise", samples, lambda frames: [frame[:3] for frame in frames], _measure_profile
    )
    return {series: SeriesProfile(*result) for series, result in zip(series_list, results, strict=True)}


def _select_sample_frames(series: Series) -> list[Frame]:
    """Return up to three frames, the middle one first."""
    frames = evenly_spaced(series.frames, _SAMPLE_COUNT)
    return [frames.pop(len(frames) // 2), *frames]


def _measure_profile(frames: list[Frame], loader: ImageLoader) -> SeriesProfile:
    thumbnail = []
    roughness_hu = 0.0
    indices = []
    for frame in frames:
        if (image := loader.load(frame)) is None:
            continue
        if frame is frames[0] and min(image.hu.shape) >= THUMBNAIL_SIZE:
            thumbnail = _compute_thumbnail(image)
            roughness_hu = compute_roughness(image)
        thickness_mm = frame.acquisition.thickness_mm or _DEFAULT_THICKNESS_MM
        index = estimate_noise_index(image, frame.acquisition.spacing_mm, abs(thickness_mm))
        if index is not None:
            indices.append(index)
        is_conclusive = len(indices) == 1 and indices[0] < _CONCLUSIVE_INDEX
        if is_conclusive or not supports_noise_index(image.hu.shape, frame.acquisition.spacing_mm):
            break
    unit_error = loader.unit_errors[0] if len(loader.unit_errors) == len(frames) else ""
    return SeriesProfile(thumbnail, roughness_hu, median(indices) if indices else None, unit_error)


def _compute_thumbnail(image: Image) -> list[int]:
    height, width = (size // THUMBNAIL_SIZE for size in image.hu.shape)
    cropped = image.hu[: height * THUMBNAIL_SIZE, : width * THUMBNAIL_SIZE]
    means = cropped.reshape(THUMBNAIL_SIZE, height, THUMBNAIL_SIZE, width).mean((1, 3))
    return [int(mean) for mean in np.rint(means).ravel()]
