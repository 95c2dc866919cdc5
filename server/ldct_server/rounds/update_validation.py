"""What the coordinator checks before it believes an update, or a round's result."""

from collections.abc import Mapping
from statistics import median

import numpy as np

from ldct_imaging.image import Pixels
from ldct_models.networks.denoiser import Denoiser

_MOST_NORM_RATIO = 10
_MOST_CORRECTION = 2.5
"""The root mean square, in the task's scale: 500 HU for a CT image."""
_PROBE_SIZE = 32


def outsized(norms: Mapping[str, float]) -> list[str]:
    """Of two sites, neither can be told to be the odd one."""
    most = _MOST_NORM_RATIO * median(norms.values()) if norms else 0
    return [site for site, norm in norms.items() if norm > most > 0]


def fault_of(denoiser: Denoiser, weights: Pixels) -> str | None:
    """Tries the weights on a noisy disc."""
    task, offsets = denoiser.task, np.linspace(-1, 1, _PROBE_SIZE)
    noise = np.random.default_rng(0).normal(0, 0.1, (1, len(task.channels), _PROBE_SIZE, _PROBE_SIZE))
    probe = (task.scale * (noise + (np.hypot(offsets, offsets[:, None]) < 0.6))).astype(np.float32)
    denoiser.load_weights(weights)
    output = denoiser.predict(probe).astype(np.float64)
    if not (np.isfinite(weights).all() and np.isfinite(output).all()):
        return "the new model gave values that are not finite"
    if (change := np.sqrt(np.square(output - probe).mean())) > _MOST_CORRECTION * task.scale:
        return f"the new model changed a test image by {change:.3g} {task.unit}"
    return None
