"""Filters from scikit-image, for one slice in HU."""

import numpy as np
from scipy import ndimage
from skimage import restoration

from ldct_imaging.image import Pixels, robust_sigma

_NLM_STRENGTH, _TV_STRENGTH = 0.85, 0.65
"""Those that give the best PSNR on the three Mayo training patients."""
_SOFT_TISSUE_HU = (-200, 300)
_LEAST_NOISE_HU = 0.1


def noise_hu(image: Pixels) -> float:
    """Of what a wide blur takes from soft tissue. CT noise is correlated, so the finest scale alone reads low."""
    smooth = ndimage.gaussian_filter(image, 2)
    soft = (smooth > _SOFT_TISSUE_HU[0]) & (smooth < _SOFT_TISSUE_HU[1])
    detail = image - smooth
    return max(robust_sigma(detail[soft] if soft.any() else detail), _LEAST_NOISE_HU)


def non_local_means(image: Pixels) -> Pixels:
    filtered = restoration.denoise_nl_means(
        image, patch_size=5, patch_distance=6, h=_NLM_STRENGTH * noise_hu(image), preserve_range=True
    )
    return np.asarray(filtered, np.float32).reshape(image.shape)


def total_variation(image: Pixels) -> Pixels:
    return np.asarray(
        restoration.denoise_tv_chambolle(image, weight=_TV_STRENGTH * noise_hu(image)), np.float32
    )
