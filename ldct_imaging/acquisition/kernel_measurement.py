"""Measure how sharp a series' kernel is from its noise, for kernels whose names are unknown."""

import os
from collections.abc import Sequence
from functools import lru_cache
from statistics import median

import numpy as np

from ldct_core.deterministic import evenly_spaced
from ldct_imaging.dicom.frames import Acquisition, Frame
from ldct_imaging.dicom.reader import Reader
from ldct_imaging.errors import UnusableFileError
from ldct_imaging.physics.noise.texture import band_variances, fit_texture

_SAMPLE_COUNT = 3
_MAX_ATTEMPT_COUNT = 24
"""For a series that arrives a slice at a time, whose first slices may show no soft tissue."""


def measure_noise_frequencies(all_series: Sequence[Sequence[Frame]]) -> list[float | None]:
    """Return the mean frequency of the noise in each of `all_series`, in cycles per mm.

    It is None where no sampled slice shows noisy soft tissue. Results accumulate for each series, so calling
    this for each instance in turn decodes only the first few.
    """
    with Reader(workers=1) as reader:
        return [_measure_series(frames, reader) for frames in all_series]


def _measure_series(frames: Sequence[Frame], reader: Reader) -> float | None:
    results = _get_series_results(frames[0].acquisition, os.path.dirname(frames[0].path))
    frequencies = [result for result in list(results.values()) if result is not None]
    for frame in evenly_spaced(frames, _SAMPLE_COUNT):
        if frame not in results and len(frequencies) < _SAMPLE_COUNT and len(results) < _MAX_ATTEMPT_COUNT:
            result = results[frame] = _measure_frame(frame, reader)
            frequencies += [] if result is None else [result]
    return median(frequencies) if frequencies else None


@lru_cache(maxsize=256)
def _get_series_results(acquisition: Acquisition, directory: str) -> dict[Frame, float | None]:
    """Return the mutable results so far of the series with `acquisition` in `directory`."""
    return {}


def _measure_frame(frame: Frame, reader: Reader) -> float | None:
    try:
        image = reader.read(frame).image
    except UnusableFileError:
        return None  # it is reported when it is denoised or trained on
    pixel_mm = frame.acquisition.pixel_mm
    variances = band_variances(image.hu, ~image.padding, np.ones_like(image.hu), pixel_mm)
    return None if variances is None else fit_texture([variances], pixel_mm).mean_frequency / pixel_mm
