"""Scores on the Mayo test patient, with none of the product's own reading or scoring."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from benchmarks.measure import hu_of, quarter_dose_partner, real_data

TEST_PATIENT = "L192"

_WINDOW_HU = (-160, 240)
_FINDING_SIDE = 5


class TestScore(NamedTuple):
    gain_db: float
    shift_hu: float
    """The mean of the output minus full dose, in soft tissue."""
    false_structure: float
    """The worst thousandth of the errors in 5 x 5 means of soft tissue, as a share of the input's."""


def score_test_patient(
    denoised: Callable[[Path], NDArray[np.floating]], *, only_b30f: bool = False
) -> TestScore:
    """`denoised` gives the output in HU for a quarter-dose file. Each figure is a mean over slices."""
    scores = []
    for path in sorted((real_data() / "mayo" / TEST_PATIENT).glob("full_3mm/*" if only_b30f else "full*/*")):
        quarter, full = quarter_dose_partner(path), hu_of(path)
        low, output = hu_of(quarter), denoised(quarter)
        soft = (full > _WINDOW_HU[0]) & (full < _WINDOW_HU[1])
        errors = [one.clip(*_WINDOW_HU) - full.clip(*_WINDOW_HU) for one in (low, output)]
        before, after = (np.mean(error**2) for error in errors)
        had, has = (
            np.quantile(np.abs(ndimage.uniform_filter(error, _FINDING_SIDE))[soft], 0.999) for error in errors
        )
        scores.append((10 * np.log10(before / after), (output - full)[soft].mean(), has / had))
    return TestScore(*np.mean(scores, axis=0).tolist())
