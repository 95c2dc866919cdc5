"""Decide from their pixels whether two slices are one scan at two doses."""

from typing import NamedTuple

import numpy as np

from ldct_imaging.archive.pairs.alignment import (
    Neighbours,
    compute_block_means,
    estimate_offset_mm,
    find_valid_mask,
    interpolate_slice,
)
from ldct_imaging.archive.pairs.noise_measurement import compute_roughness
from ldct_imaging.image import BODY_HU, Image, Mask, Pixels, circle, robust_sigma

IDENTICAL = "the two images are identical"
NOT_NOISIER = "the image labelled low dose is not the noisier one"

_MAX_MEAN_DIFFERENCE_HU = 10.0
_MAX_MEAN_DIFFERENCE_SIGMAS = 0.15
"""Photon starvation biases a very noisy image, so the limit on the mean difference grows with the noise."""
_MAX_EDGE_RATIO = 2.5
_MAX_SMOOTH_FRACTION = 0.5
_MAX_LOCAL_MEAN_SIGMAS = 3.0
_MIN_LOCAL_SIGMA_HU = 10.0
_MIN_ENHANCED_BLOCK_COUNT = 3
_ENHANCING_TISSUES_HU = range(50, 301, 25)
_TISSUE_HALF_WIDTH_HU = 35.0
_MAX_TISSUE_SHIFT_SIGMAS = 0.85
_MIN_TISSUE_SHIFT_HU = 15.0
_INTERPOLATION_ERROR = 0.25
"""The fraction of the z correction that may remain at edges, because slices undersample the anatomy along z."""
_EDGE_HU = 150.0
_MIN_BLOCK_COUNT = 16
_MIN_BODY_PIXEL_COUNT = 256
_MIN_IMAGE_SIZE = 32


class SliceCheck(NamedTuple):
    """The result of `check_slice_pair`."""

    error: str
    """Why the images are not a pair; empty if they are."""
    aligned_hu: Pixels
    """The full-dose image at the z position that the low-dose image shows."""
    valid_mask: Mask
    offset_mm: float
    """The distance of that position from the full-dose slice."""
    edge_ratio: float = 1.0
    """RMS of the difference at edges over that in homogeneous tissue: about 1 where it is only noise."""


def check_slice_pair(low: Image, full: Image, neighbours: Neighbours | None = None) -> SliceCheck:
    """Check that `low` and `full` differ by noise alone, and that `low` is the noisier.

    With the `neighbours` of `full`, a sub-slice z offset is measured and allowed.
    """
    valid_mask = find_valid_mask(low, full)
    for image in neighbours.images if neighbours else ():
        valid_mask &= ~image.padding
    result = SliceCheck("", full.hu, valid_mask, 0.0)
    if np.array_equal(low.hu[valid_mask], full.hu[valid_mask]):
        return result._replace(error=IDENTICAL)
    if neighbours and (offset_mm := estimate_offset_mm(low.hu, full.hu, neighbours, valid_mask)):
        if abs(offset_mm) > neighbours.max_offset_mm:
            return result._replace(error="their difference shows anatomy: they are at different z positions")
        result = result._replace(
            aligned_hu=interpolate_slice(full.hu, neighbours, offset_mm), offset_mm=offset_mm
        )

    body_mask = valid_mask & (full.hu > BODY_HU)
    if body_mask.sum() < _MIN_BODY_PIXEL_COUNT:
        body_mask = valid_mask
    difference = np.where(valid_mask, low.hu - result.aligned_hu, np.float32(0))
    if error := _find_mean_error(difference[body_mask]):
        return result._replace(error=error)
    if min(difference.shape) >= _MIN_IMAGE_SIZE:
        result = result._replace(edge_ratio=_compute_edge_ratio(low.hu, full.hu, result, body_mask))
        if result.edge_ratio > _MAX_EDGE_RATIO:
            return result._replace(error="their difference shows anatomy, as between two breath-holds")
        if _has_enhancement(difference, full.hu + difference / 2, body_mask):
            return result._replace(error="their difference shows anatomy, as between two contrast phases")
    if compute_roughness(low) <= compute_roughness(full):
        return result._replace(error=NOT_NOISIER)
    return result


def _find_mean_error(differences: Pixels) -> str:
    sigma = float(differences.std())
    standard_error = 3 * sigma / np.sqrt(differences.size)  # Adjacent pixels have correlated noise.
    limit_hu = max(_MAX_MEAN_DIFFERENCE_HU, _MAX_MEAN_DIFFERENCE_SIGMAS * sigma) + 3 * standard_error
    mean_hu = abs(float(differences.mean()))
    return f"their means differ by {mean_hu:.0f} HU" if mean_hu > limit_hu else ""


def _compute_edge_ratio(low_hu: Pixels, full_hu: Pixels, alignment: SliceCheck, body_mask: Mask) -> float:
    """Motion concentrates the difference at edges, and noise does not."""
    low_blocks = compute_block_means(low_hu)
    aligned_blocks = compute_block_means(alignment.aligned_hu)
    is_valid = compute_block_means(alignment.valid_mask) == 1
    is_edge = is_valid & (np.hypot(*np.gradient((low_blocks + aligned_blocks) / 2)) > _EDGE_HU)
    is_flat = is_valid & ~is_edge & (compute_block_means(body_mask) > 0.25)
    if min(is_edge.sum(), is_flat.sum()) < _MIN_BLOCK_COUNT:
        return 1.0
    difference = low_blocks - aligned_blocks
    correction = aligned_blocks - compute_block_means(full_hu)
    # The median keeps an organ that moved across many blocks from counting as noise.
    noise_hu = robust_sigma(difference[is_flat])
    expected_hu = np.hypot(
        noise_hu, _INTERPOLATION_ERROR / _MAX_EDGE_RATIO * _compute_rms(correction[is_edge])
    )
    return _compute_rms(difference[is_edge]) / max(float(expected_hu), 1e-3)


def _has_enhancement(difference: Pixels, mean_hu: Pixels, body_mask: Mask) -> bool:
    """Contrast agent makes the difference smooth: over the body, within single vessels, or in one tissue."""
    block_size = 8 if min(difference.shape) >= 128 else 4
    organ_means = compute_block_means(difference, 2 * block_size)[
        compute_block_means(body_mask, 2 * block_size) > 0.5
    ]
    noise_hu = _compute_rms(difference[body_mask])
    if organ_means.size >= _MIN_BLOCK_COUNT and organ_means.std() > _MAX_SMOOTH_FRACTION * noise_hu:
        return True
    means = compute_block_means(difference, block_size)
    variances = np.maximum(
        compute_block_means(np.square(difference), block_size) - np.square(means), _MIN_LOCAL_SIGMA_HU**2
    )
    # Truncation artefacts, which are smooth too, lie at the border of the image.
    is_interior = (compute_block_means(body_mask, block_size) == 1) & circle(
        means.shape, 0.45 * max(means.shape)
    )
    is_enhanced = is_interior & (np.square(means) > _MAX_LOCAL_MEAN_SIGMAS**2 * variances)
    if is_enhanced.sum() >= _MIN_ENHANCED_BLOCK_COUNT:
        return True
    block_differences = means[is_interior]
    block_hu = compute_block_means(mean_hu, block_size)[is_interior]
    limit_hu = max(_MAX_TISSUE_SHIFT_SIGMAS * noise_hu, _MIN_TISSUE_SHIFT_HU)
    for tissue_hu in _ENHANCING_TISSUES_HU:
        shifts = block_differences[np.abs(block_hu - tissue_hu) < _TISSUE_HALF_WIDTH_HU]
        if shifts.size >= 2 * _MIN_BLOCK_COUNT and abs(np.median(shifts)) > limit_hu:
            return True
    return False


def _compute_rms(values: Pixels) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def find_sinogram_pair_error(integrals: Pixels, reference: Pixels) -> str | None:
    """Why these are not one scan with more noise and with less, or None."""
    noise = integrals - reference
    if not noise.any():
        return "the sinogram equals its reference"
    # Noise differs from one view to the next, and anatomy hardly does.
    if np.square(np.diff(noise, axis=1)).mean() < 0.1 * np.square(noise).mean():
        return "the reference shows other anatomy, or has another scale"
    if np.square(np.diff(reference, axis=1)).mean() >= np.square(np.diff(integrals, axis=1)).mean():
        return "the reference is the noisier one"
    return None
