"""Small round findings, to add to a finished image."""

import numpy as np
from numpy.typing import ArrayLike

from ldct_imaging.image import Pixels

_SAMPLES = 4


def spot_shapes(
    side: int,
    diameters: ArrayLike,
    *,
    offsets: ArrayLike = (0, 0),
    blur: ArrayLike = 0,
    stretch: ArrayLike = 1,
    turns: ArrayLike = 0,
) -> Pixels:
    """(spots, side, side): the share of each pixel that an ellipse covers, after a Gaussian of sigma `blur`.

    Lengths are in pixels. Each argument is one value, or one for each spot.
    """

    def each(values: ArrayLike) -> Pixels:
        return np.asarray(values, np.float32).reshape(-1, 1, 1)

    fine = (np.arange(side * _SAMPLES, dtype=np.float32) + 0.5) / _SAMPLES - side / 2
    down, across = np.reshape(offsets, (-1, 2)).T
    y, x, cos, sin = fine[:, None] - each(down), fine - each(across), np.cos(each(turns)), np.sin(each(turns))
    distance = np.sqrt(
        ((x * cos + y * sin) / each(stretch)) ** 2 + ((y * cos - x * sin) * each(stretch)) ** 2
    )
    covered = ((each(diameters) / 2 - distance) * _SAMPLES + 0.5).clip(0, 1)
    spread = np.exp(-0.5 * ((fine[:, None] - fine) / np.maximum(each(blur), 1e-3)) ** 2).clip(1e-12, None)
    to_pixels = (spread / spread.sum(2, keepdims=True)).reshape(-1, side, _SAMPLES, len(fine)).mean(2)
    return np.asarray(to_pixels @ covered @ to_pixels.mT, np.float32)
