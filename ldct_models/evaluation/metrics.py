"""Five measures of one slice against its reference, all in one window."""

import numpy as np
import torch
from torchmetrics.functional.image import visual_information_fidelity

from ldct_imaging.image import Mask, Pixels
from ldct_imaging.metrics.fsim import fsim
from ldct_imaging.metrics.full_reference import Window, score

Measures = dict[str, float | None]

_LEAST_VIF_SIDE = 41


def measure(image: Pixels, reference: Pixels, measured: Mask, window: Window) -> Measures:
    """VIF is None where the slice is too small for it, or the reference is blank in this window."""
    image = np.where(measured, image, reference)
    # VIF and FSIM have constants that assume grey levels from 0 to 255.
    grey, true = (np.interp(plane, window, (0, 255)) for plane in (image, reference))
    vif = np.nan
    if min(image.shape) >= _LEAST_VIF_SIDE and np.ptp(true):
        first, second = (torch.from_numpy(plane).float()[None, None] for plane in (grey, true))
        vif = float(visual_information_fidelity(first, second))
    return {
        **score(image, reference, measured, window).model_dump(),
        "vif": vif if np.isfinite(vif) else None,
        "fsim": fsim(grey, true),
    }
