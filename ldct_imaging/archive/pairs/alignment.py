"""Align a full-dose image with its low-dose partner: the common field of view, and the sub-slice z offset."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ldct_imaging.dicom.frames import Frame
from ldct_imaging.image import BODY_HU, Image, Mask, Pixels, robust_sigma

_MAX_OFFSET_STEPS = 0.6
"""Above 0.5, so that a slice midway between two overlapping ones has a partner."""
_MAX_OFFSET_THICKNESSES = 0.4
_MIN_OFFSET_STEPS = 0.02
_MIN_OFFSET_SIGMAS = 5.0
_BLOCK_SIZE = 4
_RIM_FRACTION = 0.06
"""Width of the band at the edge of the scan field in which truncation corrections differ, per image size."""
_MIN_CHANGE_HU = 20.0
_MIN_CHANGE_SIGMAS = 4.0
_MIN_CHANGED_BLOCK_COUNT = 12
_OFFSET_GRID_SIZE = 201


class Neighbours(NamedTuple):
    """The two slices around, or beside, a full-dose slice, with which to interpolate along z."""

    images: Sequence[Image]
    positions_mm: Sequence[float]
    """Of the full-dose slice, which is 0, and then of `images`, along the slice normal."""
    thickness_mm: float | None

    @classmethod
    def from_frames(cls, frames: Sequence[Frame], images: Sequence[Image]) -> Self:
        """`frames` is the full-dose slice and then the frames of `images`."""
        acquisition = frames[0].acquisition
        positions_mm = np.array([frame.position_mm for frame in frames]) @ acquisition.normal
        return cls(images, (positions_mm - positions_mm[0]).tolist(), acquisition.thickness_mm)

    @property
    def step_mm(self) -> float:
        return min(abs(position) for position in self.positions_mm[1:])

    @property
    def max_offset_mm(self) -> float:
        """The largest z offset at which two slices are still a pair."""
        return min(_MAX_OFFSET_STEPS * self.step_mm, _MAX_OFFSET_THICKNESSES * (self.thickness_mm or np.inf))


def compute_block_means(image: Pixels | Mask, block_size: int = _BLOCK_SIZE) -> Pixels:
    """Return the means of the non-overlapping squares of `block_size` pixels in `image`."""
    row_count, column_count = (size // block_size * block_size for size in image.shape)
    cropped = np.asarray(image[:row_count, :column_count], np.float32)
    row_sums = sum((cropped[row::block_size] for row in range(1, block_size)), cropped[::block_size])
    block_sums: Pixels = sum(
        (row_sums[:, column::block_size] for column in range(1, block_size)), row_sums[:, ::block_size]
    )
    return block_sums / np.float32(block_size**2)


def find_valid_mask(low: Image, full: Image) -> Mask:
    """Return the pixels in which `low` and `full` are comparable.

    Padding is not. Where two reconstruction programs filled the corners outside the scan field differently, neither
    are the corners nor the rim of the field.
    """
    valid_mask = ~(low.padding | full.padding)
    row_count, column_count = valid_mask.shape
    rim_width = max(round(_RIM_FRACTION * max(row_count, column_count)), 1)
    for row_step in (1, -1):
        for column_step in (1, -1):
            view = np.s_[::row_step, ::column_step]
            low_widths = _measure_corner_fill(low.hu[view])
            full_widths = _measure_corner_fill(full.hu[view])
            widths = np.maximum(low_widths, full_widths)
            # Constant air in one image only, from the corner to the middle row, is a noise-free image's background.
            if widths[row_count // 2 - 1] and not (low_widths.any() and full_widths.any()):
                continue
            is_same_fill = low.hu[view][0, 0] == full.hu[view][0, 0] and (
                np.abs(low_widths - full_widths).mean() < 1
            )
            if not is_same_fill and widths.any():
                # Translating the fill diagonally widens it by about `rim_width` along the field's radius.
                shift = max(round(rim_width / np.sqrt(2)), 1)
                widths = np.concatenate([np.full(shift, widths[0]), widths])[:row_count]
                widths = np.where(widths > 0, widths + shift, 0)
                valid_mask[view] &= np.arange(column_count) >= widths[:, None]
    return valid_mask


def _measure_corner_fill(hu: Pixels) -> NDArray[np.intp]:
    """Return for each row the width of the constant fill at the top left corner, within that quadrant."""
    widths = np.zeros(hu.shape[0], np.intp)
    if min(hu.shape) >= 6 and hu[0, 0] < BODY_HU and (hu[:3, :3] == hu[0, 0]).all():
        is_fill = hu[: hu.shape[0] // 2, : hu.shape[1] // 2] == hu[0, 0]
        run_lengths = np.where(is_fill.all(1), is_fill.shape[1], is_fill.argmin(1))
        widths[: len(run_lengths)] = np.minimum.accumulate(run_lengths)
    return widths


def estimate_offset_mm(low_hu: Pixels, full_hu: Pixels, neighbours: Neighbours, valid_mask: Mask) -> float:
    """Return the z position that `low_hu` shows, relative to `full_hu`, from the pixels in `valid_mask`.

    The result is within one step of `neighbours`, and is 0 if it is negligible or the anatomy does not change along z.
    """
    block_mask = compute_block_means(valid_mask) == 1
    partner = compute_block_means(full_hu)[block_mask]
    residual = compute_block_means(low_hu)[block_mask] - partner
    if not residual.size:
        return 0.0
    changes = np.array([compute_block_means(image.hu)[block_mask] for image in neighbours.images]) - partner
    # In blocks that change by noise alone, interpolation would reduce the residual by averaging that noise.
    residual_sigma = robust_sigma(residual)
    min_change_hu = max(_MIN_CHANGE_HU, _MIN_CHANGE_SIGMAS * min(residual_sigma, robust_sigma(changes)))
    is_changed = np.abs(changes).max(0) > min_change_hu
    if is_changed.sum() < _MIN_CHANGED_BLOCK_COUNT:
        return 0.0
    changes = changes[:, is_changed].astype(np.float64)
    offsets_mm = np.linspace(-1, 1, _OFFSET_GRID_SIZE) * neighbours.step_mm
    weights = _compute_lagrange_weights(offsets_mm, neighbours.positions_mm)[1:]
    costs = (weights * (changes @ changes.T @ weights)).sum(0) - 2 * (
        changes @ residual[is_changed]
    ) @ weights
    offset_mm = float(offsets_mm[costs.argmin()])
    is_significant = -costs.min() > (_MIN_OFFSET_SIGMAS * residual_sigma) ** 2
    return offset_mm if is_significant and abs(offset_mm) >= _MIN_OFFSET_STEPS * neighbours.step_mm else 0.0


def interpolate_slice(full_hu: Pixels, neighbours: Neighbours, offset_mm: float) -> Pixels:
    """Return the image at `offset_mm` from `full_hu`, towards or away from its `neighbours`.

    The interpolation is quadratic. A linear one would widen the slice profile, which is blur.
    """
    weights = _compute_lagrange_weights(np.array([offset_mm]), neighbours.positions_mm)[:, 0]
    planes = np.array([full_hu, *(image.hu for image in neighbours.images)])
    return np.asarray(np.tensordot(weights.astype(np.float32), planes, 1))


def _compute_lagrange_weights(
    offsets_mm: NDArray[np.float64], positions_mm: Sequence[float]
) -> NDArray[np.float64]:
    """Return (positions, offsets) weights of polynomial interpolation."""
    weights = np.ones((len(positions_mm), len(offsets_mm)))
    for index, position in enumerate(positions_mm):
        for other_index, other_position in enumerate(positions_mm):
            if other_index != index:
                weights[index] *= (offsets_mm - other_position) / (position - other_position)
    return weights
