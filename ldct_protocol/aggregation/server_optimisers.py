"""Apply the aggregated update of a round to the model."""

import pkgutil
from collections.abc import Callable

import numpy as np

from ldct_imaging.image import Pixels
from ldct_models.networks.weight_layout import Layout
from ldct_protocol.aggregation import SERVER_OPTIMISERS
from ldct_protocol.schemas.job import Aggregation

Moments = dict[str, Pixels]
"""An optimiser's state, which is empty in the first round. Checkpoints store it under these keys."""

ServerOptimiser = Callable[[Pixels, Moments, Aggregation], tuple[Pixels, Moments]]
"""Maps the aggregated change of the parameters and the moments to the step and the new moments."""

_ADAM_LEARNING_RATE = 0.01
_ADAM_DECAY = 0.99
_ADAM_EPSILON = 1e-3


def apply_server_optimiser(
    weights: Pixels, update: Pixels, moments: Moments, settings: Aggregation, layout: Layout
) -> tuple[Pixels, Moments]:
    """Return the `weights` and `moments` after `update`, by the optimiser that `settings.strategy` names.

    Batch statistics, which `layout` puts last, bypass the optimiser: momentum could make a variance negative.
    """
    optimiser: ServerOptimiser = pkgutil.resolve_name(SERVER_OPTIMISERS[settings.strategy])
    step, moments = optimiser(update[: layout.parameters], moments, settings)
    result = np.concatenate([step, update[layout.parameters :]])
    result += weights
    return result, moments


def compute_fedavg_step(change: Pixels, moments: Moments, settings: Aggregation) -> tuple[Pixels, Moments]:
    return change * (settings.learning_rate or 1), moments


def compute_nesterov_step(change: Pixels, moments: Moments, settings: Aggregation) -> tuple[Pixels, Moments]:
    velocity = settings.momentum * moments.get("velocity", 0) + change
    return (change + settings.momentum * velocity) * (settings.learning_rate or 1), {"velocity": velocity}


def compute_fedadam_step(change: Pixels, moments: Moments, settings: Aggregation) -> tuple[Pixels, Moments]:
    """FedAdam (Reddi et al. 2021), which has no bias correction."""
    zeros = np.zeros_like(change)
    first = settings.momentum * moments.get("first", zeros) + (1 - settings.momentum) * change
    second = _ADAM_DECAY * moments.get("second", zeros) + (1 - _ADAM_DECAY) * np.square(change)
    learning_rate = settings.learning_rate or _ADAM_LEARNING_RATE
    return learning_rate * first / (np.sqrt(second) + _ADAM_EPSILON), {"first": first, "second": second}
