"""Measure image noise with NumPy alone, in a few milliseconds per slice, for decisions about dose."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ldct_imaging.image import BODY_HU, Image, Mask, Pixels, robust_sigma

MAX_USUAL_NOISE_INDEX = 71.0
"""Of the noisiest routine-dose series measured."""
MAX_ROUTINE_NOISE_INDEX = 88.0
"""A quarter above that. Quarter-dose abdomens measure 70 to 150."""

_MAX_SAMPLES_PER_AXIS = 171
_MIN_SAMPLE_COUNT = 400
_ROUGHNESS_ROW_COUNT = 64
_FLAT_FRACTION = 0.5
_SOFT_TISSUE_HU = (-200, 200)
_CLIP_HU = (-400, 400)
_INDEX_SIGMA_MM = 1.6
_MAX_INDEX_PIXEL_MM = 1.2
_MAX_INDEX_THICKNESS_MM = 5.0
_MIN_INDEX_AREA_MM2 = 3000
_FINE_SIGMA_PX = 0.8
_COARSE_SIGMA_PX = 1.5
_QUANTISATION_NOISE_HU = 0.3


class NoiseComparison(NamedTuple):
    """Relation between the noise of two aligned images, in homogeneous tissue."""

    correlation: float
    """A lower bound on that between the detail of the less noisy image and that of the difference image.

    It is about 0 if the noisier image is the other plus independent noise, negative for separate exposures, and
    positive if the less noisy image is a filtered version of the same data.
    """
    texture_ratio: float
    """Fine noise over coarse noise in the noisier image, divided by the same ratio in the other."""


def supports_noise_index(shape: tuple[int, ...], spacing_mm: tuple[float, float]) -> bool:
    """Return whether an image of `shape` and `spacing_mm` is fine and large enough for `estimate_noise_index`."""
    return max(spacing_mm) <= _MAX_INDEX_PIXEL_MM and math.prod((*shape, *spacing_mm)) >= _MIN_INDEX_AREA_MM2


def estimate_noise_index(image: Image, spacing_mm: tuple[float, float], thickness_mm: float) -> float | None:
    """Return a measure of noise that depends on dose and patient size, but little on the reconstruction.

    It is the noise near 0.2 cycles/mm, which common kernels pass alike, scaled to a slice thickness of 1 mm.
    Returns None if `image` has too little soft tissue, or pixels too large to hold that frequency.
    """
    if not supports_noise_index(image.hu.shape, spacing_mm):
        return None
    hu = image.hu.clip(*_CLIP_HU)
    sigmas = (_INDEX_SIGMA_MM / spacing_mm[0], _INDEX_SIGMA_MM / spacing_mm[1])
    smoothed = _filter_image(hu, sigmas, (0, 0))
    is_tissue = (smoothed > _SOFT_TISSUE_HU[0]) & (smoothed < _SOFT_TISSUE_HU[1])
    # The erosion removes the samples near bone and air, whose edges pass through the soft-tissue range.
    margin = math.ceil(2 * max(sigmas) / _get_stride(min(hu.shape)))
    tissue_mask = _erode_mask(is_tissue, margin)
    if tissue_mask.mean() * hu.size * math.prod(spacing_mm) < _MIN_INDEX_AREA_MM2:
        return None
    flat_mask = _select_flat_samples(hu, tissue_mask, (1.5 * sigmas[0], 1.5 * sigmas[1]))
    detail = _filter_image(hu, sigmas, (2, 2))[flat_mask]
    return 10 * robust_sigma(detail) * math.sqrt(min(thickness_mm, _MAX_INDEX_THICKNESS_MM))


def compute_roughness(image: Image) -> float:
    """Return a quick, rough measure of noise, comparable between images with equal reconstruction settings.

    It is the mean step in HU between adjacent pixels of the body, without the largest steps, which are edges.
    """
    rows = image.hu[:: max(len(image.hu) // _ROUGHNESS_ROW_COUNT, 1)]
    steps = np.abs(np.diff(rows))
    is_body = (rows[:, 1:] > BODY_HU) & (rows[:, :-1] > BODY_HU)
    sorted_steps = np.sort(steps[is_body] if is_body.any() else steps.ravel())
    retained_steps = sorted_steps[: math.ceil(0.9 * len(sorted_steps))]
    return math.hypot(float(retained_steps.sum()) / max(len(retained_steps), 1), _QUANTISATION_NOISE_HU)


def compute_noise_ratio(first_hu: Pixels, second_hu: Pixels, valid_mask: Mask) -> float:
    """Return the noise of `first_hu` over that of `second_hu`. The images need not be aligned."""
    levels = []
    for hu in (first_hu, second_hu):
        flat_mask = _select_flat_body_samples(hu, valid_mask)
        detail = _compute_laplacian(hu, _FINE_SIGMA_PX)[flat_mask]
        levels.append(math.hypot(robust_sigma(detail), _QUANTISATION_NOISE_HU))
    return levels[0] / levels[1]


def compare_noise(low_hu: Pixels, full_hu: Pixels, valid_mask: Mask) -> NoiseComparison | None:
    """Compare two aligned images within `valid_mask`. Returns None if `full_hu` has no measurable noise."""
    flat_mask = _select_flat_body_samples(full_hu, valid_mask)
    low_fine = _compute_laplacian(low_hu, _FINE_SIGMA_PX)[flat_mask]
    full_fine = _compute_laplacian(full_hu, _FINE_SIGMA_PX)[flat_mask]
    if flat_mask.sum() < _MIN_SAMPLE_COUNT or robust_sigma(full_fine) < _QUANTISATION_NOISE_HU:
        return None
    low_coarse = _compute_laplacian(low_hu, _COARSE_SIGMA_PX)[flat_mask]
    full_coarse = _compute_laplacian(full_hu, _COARSE_SIGMA_PX)[flat_mask]
    stride = _get_stride(min(full_hu.shape))
    correlation = max(
        _compute_correlation_bound(low_fine - full_fine, full_fine, stride / _FINE_SIGMA_PX),
        _compute_correlation_bound(low_coarse - full_coarse, full_coarse, stride / _COARSE_SIGMA_PX),
    )
    fine_ratio = robust_sigma(low_fine) / robust_sigma(full_fine)
    coarse_ratio = robust_sigma(low_coarse) / max(robust_sigma(full_coarse), 1e-6)
    return NoiseComparison(
        correlation=correlation,
        texture_ratio=fine_ratio / max(coarse_ratio, 1e-6),
    )


def _compute_correlation_bound(first: Pixels, second: Pixels, spacing_sigmas: float) -> float:
    """Return the correlation of two zero-mean samples, less three standard errors.

    `spacing_sigmas` is the distance between samples in filter widths. Closer than two, they are not independent.
    """
    correlation = float(first @ second) / math.sqrt(max(float(first @ first) * float(second @ second), 1e-6))
    independent_count = first.size * min((spacing_sigmas / 2) ** 2, 1)
    return correlation - 3 / math.sqrt(independent_count)


def _erode_mask(mask: Mask, margin: int) -> Mask:
    eroded = np.pad(mask, 1)
    for _ in range(margin):
        eroded[1:-1, 1:-1] &= eroded[:-2, 1:-1] & eroded[2:, 1:-1] & eroded[1:-1, :-2] & eroded[1:-1, 2:]
    return eroded[1:-1, 1:-1]


def _compute_laplacian(hu: Pixels, sigma_px: float) -> Pixels:
    sigmas = (sigma_px, sigma_px)
    return _filter_image(hu, sigmas, (2, 0)) + _filter_image(hu, sigmas, (0, 2))


def _select_flat_body_samples(hu: Pixels, valid_mask: Mask) -> Mask:
    sigmas = (2.5, 2.5)
    valid_samples = valid_mask[:: _get_stride(hu.shape[0]), :: _get_stride(hu.shape[1])]
    body_samples = valid_samples & (_filter_image(hu, sigmas, (0, 0)) > BODY_HU)
    if body_samples.sum() >= _MIN_SAMPLE_COUNT:
        return _select_flat_samples(hu, body_samples, sigmas)
    return _select_flat_samples(hu, valid_samples | ~valid_samples.any(), sigmas)


def _select_flat_samples(hu: Pixels, sample_mask: Mask, sigmas_px: tuple[float, float]) -> Mask:
    """Return the samples of `sample_mask` with the smallest gradient.

    Odd and even filters are uncorrelated, so the selection does not bias the second derivatives of noise.
    """
    gradient = np.square(_filter_image(hu, sigmas_px, (1, 0))) + np.square(
        _filter_image(hu, sigmas_px, (0, 1))
    )
    return np.asarray(sample_mask & (gradient <= np.quantile(gradient[sample_mask], _FLAT_FRACTION)))


def _filter_image(hu: Pixels, sigmas_px: tuple[float, float], orders: tuple[int, int]) -> Pixels:
    """Return a Gaussian derivative of `hu`, of `orders` along rows and columns, on a subsampled grid."""
    row_filter = _create_filter_matrix(hu.shape[0], sigmas_px[0], orders[0])
    column_filter = _create_filter_matrix(hu.shape[1], sigmas_px[1], orders[1])
    return np.asarray(row_filter @ hu @ column_filter.T)


def _get_stride(size: int) -> int:
    return math.ceil(size / _MAX_SAMPLES_PER_AXIS)


@lru_cache(maxsize=32)
def _create_filter_matrix(size: int, sigma_px: float, order: int) -> Pixels:
    """Return (samples, `size`) weights. Derivatives are per `sigma_px`, and map a constant to zero."""
    centres = np.arange(0, size, _get_stride(size), dtype=np.float32)
    distances = (np.arange(size, dtype=np.float32) - centres[:, None]) / np.float32(sigma_px)
    weights = np.exp(-0.5 * np.minimum(np.square(distances), 50))  # The limit avoids slow subnormal values.
    weights /= weights.sum(1, keepdims=True)
    if order:
        polynomial = distances**order
        weights *= polynomial - (weights * polynomial).sum(1, keepdims=True)
    return np.asarray(weights, np.float32)
