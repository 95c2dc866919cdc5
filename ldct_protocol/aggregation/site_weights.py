"""The minimum weight of a site, which keeps a weighted sum from exposing one site's update."""

import math
from collections.abc import Mapping, Sequence

_MIN_REMAINDER_FRACTION = 0.1


def apply_minimum_weight(weights: Mapping[str, float]) -> dict[str, float]:
    """Normalise `weights` to sum to 1, after raising the other sites to a tenth of the heaviest in total."""
    minimum = _compute_minimum_weight(list(weights.values()))
    total = sum(max(weight, minimum) for weight in weights.values())
    return {site: max(weight, minimum) / total for site, weight in weights.items()}


def are_weights_balanced(weights: Sequence[float]) -> bool:
    """Return whether `apply_minimum_weight` could have produced `weights`."""
    return math.isclose(sum(weights), 1) and min(weights) >= 0.999 * _compute_minimum_weight(weights)


def _compute_minimum_weight(weights: Sequence[float]) -> float:
    return _MIN_REMAINDER_FRACTION * max(weights) / max(len(weights) - 1, 1)
