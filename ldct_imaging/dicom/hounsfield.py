"""Detect slices whose values are not HU although their header says so.

Each check needs evidence of one particular error. Merely unusual values, such as those of metal, an extended
scale or a field of view without air, are accepted.
"""

import numpy as np
from numpy.typing import NDArray

from ldct_imaging.dicom.pixel_format import PixelFormat, Stored
from ldct_imaging.errors import UnusableFileError

NOT_HU = "values are not HU"
"""The prefix of every reason for skipping such a file."""

_MIN_PIXEL_COUNT = 1024
_SAMPLED_ROW_COUNT = 32
_SCREENING_STRIDE = 32
_MAX_POSSIBLE_HU = 40_000
_MAX_AIR_INTERCEPT_HU = -500
"""With a higher intercept, air needs negative stored values."""
_MAX_WRAPPED_FRACTION = 0.01
_MAX_CLIPPED_FRACTION = 0.02
_MAX_SATURATED_FRACTION = 0.002
# Where fat and muscle lie if an intercept of -1000 or -1024 is lost, and equally wide ranges on both sides.
_SHIFTED_TISSUE_HU = (890, 1170)
_ADJACENT_RANGES_HU = ((560, 840), (1220, 1500))
_MIN_PEAK_RATIO = 2.5


class NotHounsfieldError(UnusableFileError):
    """The pixels contradict the header, which is then as wrong for the other slices of the series."""


def is_typical_sample(sample: bytes, pixel_format: PixelFormat) -> bool:
    """Return whether `sample`, a few native rows in `pixel_format`, makes `require_hounsfield_units` needless.

    It runs for every file of an archive, so it looks at few values.
    """
    if pixel_format.bits_allocated != 16 or len(sample) < 2 * _SCREENING_STRIDE:
        return False
    words = memoryview(sample)[: len(sample) // 2 * 2].cast("h")
    values = set(words[_SCREENING_STRIDE // 2 :: _SCREENING_STRIDE])
    if pixel_format.is_signed and words[0] == words[1]:
        values.discard(words[0])  # padding at the start of a row
    if len(values) < 4:
        return False
    ordered = sorted(values)
    # In an unsigned format, the highest values may be negative ones.
    if ordered[-1] >= 0.75 * 2**pixel_format.bits_stored or (ordered[0] < 0 and not pixel_format.is_signed):
        return False
    low_hu = ordered[0] * pixel_format.slope + pixel_format.intercept
    high_hu = ordered[-4] * pixel_format.slope + pixel_format.intercept
    return -1200 < low_hu < -50 and -200 < high_hu < 900


def require_hounsfield_units(stored: Stored, pixel_format: PixelFormat) -> None:
    """Raise `NotHounsfieldError` if `pixel_format` evidently does not map the image `stored` to HU."""
    rows = stored[:: max(1, len(stored) // _SAMPLED_ROW_COUNT)]
    # The corners locate undeclared padding.
    rows = np.concatenate([stored[:2], rows, stored[-2:]])
    valid_mask = ~pixel_format.find_padding(rows)[2:-2]
    rows = rows[2:-2]
    values = np.sort(rows[valid_mask].astype(np.float32))
    if len(values) < _MIN_PIXEL_COUNT or values[0] == values[-1]:
        return
    hu = values * pixel_format.slope + pixel_format.intercept
    hu = hu if pixel_format.slope > 0 else hu[::-1]
    reason = (
        _find_sign_error(rows, hu, pixel_format)
        or _find_intercept_error(hu, pixel_format)
        or _find_scale_error(hu, pixel_format)
        or _find_window_error(values, pixel_format)
    )
    if reason:
        raise NotHounsfieldError(f"{NOT_HU}: {reason}")


def _get_fraction(sorted_hu: NDArray[np.floating], low: float, high: float) -> float:
    """Return the fraction of `sorted_hu` that is at least `low` and below `high`."""
    start, stop = sorted_hu.searchsorted(np.array([low, high], sorted_hu.dtype))
    return float(stop - start) / len(sorted_hu)


def _find_sign_error(rows: Stored, sorted_hu: NDArray[np.floating], pixel_format: PixelFormat) -> str:
    value_count = 2**pixel_format.bits_stored
    max_hu = (value_count - 1) * pixel_format.slope + pixel_format.intercept
    impossible_fraction = _get_fraction(sorted_hu, -np.inf, -_MAX_POSSIBLE_HU)
    # Metal saturates at `max_hu`, so that value is no evidence.
    impossible_fraction += max(_get_fraction(sorted_hu, _MAX_POSSIBLE_HU, max_hu), 0)
    if pixel_format.is_signed:
        if impossible_fraction > _MAX_WRAPPED_FRACTION:
            return (
                f"they exceed {_MAX_POSSIBLE_HU} HU in magnitude; check PixelRepresentation and the rescale"
            )
        return ""
    wrapped_fraction = impossible_fraction
    if pixel_format.bits_stored >= 12 and sorted_hu[-1] > max(max_hu - 1100, 2000):
        if pixel_format.intercept > _MAX_AIR_INTERCEPT_HU:
            wrapped_fraction += _get_fraction(sorted_hu, max_hu - 1100, max_hu)
        # Noise about a stored value of 0 makes adjacent pixels jump across the whole range.
        is_jump = np.abs(np.diff(rows)) > 0.95 * value_count
        is_excluded = (rows == value_count - 1) | pixel_format.find_declared_padding(rows)
        wrapped_fraction += float(np.mean(is_jump & ~is_excluded[:, 1:] & ~is_excluded[:, :-1]))
    if wrapped_fraction > _MAX_WRAPPED_FRACTION:
        return "the pixels are signed, but PixelRepresentation is 0, so negative values read as the densest"
    return ""


def _find_scale_error(sorted_hu: NDArray[np.floating], pixel_format: PixelFormat) -> str:
    rescale = f"with RescaleSlope {pixel_format.slope:g} and RescaleIntercept {pixel_format.intercept:g}"
    if _get_fraction(sorted_hu, -np.inf, 700) < 0.05:
        return f"{rescale}, nearly every pixel reads as dense bone or more"
    if _get_fraction(sorted_hu, 2000, np.inf) > max(0.2, 2 * _get_fraction(sorted_hu, -200, 300)):
        return f"{rescale}, the body reads as metal"
    if _get_fraction(sorted_hu, -np.inf, -4000) > 0.9:
        return f"{rescale}, nearly every pixel reads far below air"
    return ""


def _find_window_error(sorted_values: NDArray[np.floating], pixel_format: PixelFormat) -> str:
    is_8_bit = sorted_values[0] >= 0 and sorted_values[-1] == 255 and pixel_format.slope == 1
    if is_8_bit and _get_fraction(sorted_values, 255, np.inf) > _MAX_SATURATED_FRACTION:
        return "the stored values run from 0 to 255 with RescaleSlope 1, so a window was applied"
    return ""


def _find_intercept_error(sorted_hu: NDArray[np.floating], pixel_format: PixelFormat) -> str:
    intercept = f"RescaleIntercept is {pixel_format.intercept:g}"
    if pixel_format.intercept <= _MAX_AIR_INTERCEPT_HU:
        if _get_fraction(sorted_hu, -2200, -1700) > 0.1 and _get_fraction(sorted_hu, -400, np.inf) < 0.15:
            return f"{intercept} and seems to be applied twice: air reads -2000 HU and soft tissue -1000 HU"
        return ""
    has_air = _get_fraction(sorted_hu, -1200, -400) > 0.005
    has_fat = _get_fraction(sorted_hu, -400, -60) > 0.05
    if has_air or has_fat:
        return ""
    # Bone spreads over a wide range, whereas shifted soft tissue is a narrow peak.
    tissue_fraction = _get_fraction(sorted_hu, *_SHIFTED_TISSUE_HU)
    adjacent_fraction = max(_get_fraction(sorted_hu, *limits) for limits in _ADJACENT_RANGES_HU)
    is_mostly_shifted_air = sorted_hu[len(sorted_hu) // 2] < 35
    min_tissue_fraction = 0.01 if is_mostly_shifted_air else 0.15
    if tissue_fraction > max(min_tissue_fraction, _MIN_PEAK_RATIO * adjacent_fraction):
        return f"{intercept} and seems to be lost: air reads 0 HU and soft tissue 1000 HU"
    is_clipped = abs(sorted_hu[0]) < 1 and np.mean(sorted_hu == sorted_hu[0]) > _MAX_CLIPPED_FRACTION
    is_air_at_zero = (
        not pixel_format.is_signed and sorted_hu[0] >= 0 and _get_fraction(sorted_hu, 0, 25) > 0.2
    )
    if is_clipped or is_air_at_zero:
        return f"{intercept}, and the background reads 0 HU: the intercept is lost, or a window was applied"
    return ""
