"""Image quality against a reference, always under a named convention."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field

from ldct_core.settings import Settings
from ldct_imaging.image import Mask, Pixels

MAX_PSNR_DB = 100.0
"""Given to equal images, so that a mean stays finite."""

_SSIM_WINDOW = 7


class Window(NamedTuple):
    """Both images are clipped to this range, whose width is the peak value of PSNR and SSIM."""

    low: float
    high: float


SOFT_TISSUE = Window(-160, 240)
WINDOWS = {
    "soft-tissue": SOFT_TISSUE,
    "abdomen": Window(-150, 250),
    "chest": Window(-1350, 150),
    "head": Window(0, 80),
}
"""The last three are those of ldct-benchmark."""


class Scores(Settings):
    psnr: float = Field(ge=-MAX_PSNR_DB, le=MAX_PSNR_DB)
    ssim: float = Field(ge=-1, le=1)
    rmse_hu: float = Field(ge=0, le=1e6)

    @classmethod
    def mean(cls, scores: Sequence[Self]) -> Self:
        return cls(**{name: fmean(getattr(one, name) for one in scores) for name in cls.model_fields})


def psnr_of(image: Pixels, reference: Pixels, measured: Mask, window: Window) -> tuple[float, float]:
    """And the RMSE that it comes from."""
    rmse = math.sqrt(
        np.square(image.clip(*window) - reference.clip(*window), dtype=np.float64)[measured].mean()
    )
    return min(20 * math.log10((window.high - window.low) / rmse), MAX_PSNR_DB) if rmse else MAX_PSNR_DB, rmse


def score(image: Pixels, reference: Pixels, measured: Mask, window: Window = SOFT_TISSUE) -> Scores:
    """Score one slice over its `measured` pixels, of which there must be some."""
    from skimage.metrics import structural_similarity  # slow to import, and the schemas need only `Scores`

    peak, (psnr, rmse) = window.high - window.low, psnr_of(image, reference, measured, window)
    reference = reference.clip(*window)
    image = np.where(measured, image.clip(*window), reference)
    side = min(_SSIM_WINDOW, (min(image.shape) - 1) | 1)
    _, ssim_map = structural_similarity(
        image, reference, data_range=peak, win_size=side, full=True, use_sample_covariance=side > 1
    )
    inner = tuple(slice(side // 2, size - side // 2) for size in image.shape)
    values = ssim_map[inner][measured[inner]] if measured[inner].any() else ssim_map[measured]
    return Scores(psnr=psnr, ssim=float(values.mean(dtype=np.float64).clip(-1, 1)), rmse_hu=rmse)
