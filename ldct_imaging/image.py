"""A CT slice in memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SIGMAS_PER_MEDIAN = 1.483
AIR_HU = -1000.0
BODY_HU = -500.0
"""Above this a pixel is tissue or bone, rather than air or lung."""

Pixels = NDArray[np.float32]
Mask = NDArray[np.bool_]


class Image(NamedTuple):
    hu: Pixels
    """(rows, columns); air where `padding` is set."""
    padding: Mask
    """Pixels outside the field of view, which hold no measurement."""


def robust_sigma(values: Pixels) -> float:
    """Of noise about zero. It comes from the median, which edges and other outliers hardly move."""
    return SIGMAS_PER_MEDIAN * float(np.median(np.abs(values)))


def circle(shape: Sequence[int], radius: float) -> Mask:
    """The pixels within `radius` pixels of the middle of an image."""
    down, across = (np.arange(side) - (side - 1) / 2 for side in shape)
    return np.asarray(np.hypot(down[:, None], across) < radius)
