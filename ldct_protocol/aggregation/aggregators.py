"""Combine the updates of a round into one."""

import math
import pkgutil
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ldct_core.prefetch import map_ahead
from ldct_imaging.image import Pixels
from ldct_models.networks.weight_layout import Layout
from ldct_protocol.aggregation import AGGREGATORS
from ldct_protocol.schemas.job import Aggregation
from ldct_protocol.updates.fixed_point import Extent, Residues

MAX_CHANGE = 1e4
"""Far beyond any real change of a weight, and far below where a sum of float32 overflows."""

_THREAD_COUNT = 4


class Update(NamedTuple):
    values: Pixels
    extent: Extent


Aggregator = Callable[[Sequence[Update], Sequence[float], Layout, Aggregation], Pixels]
"""Has the signature of `aggregate_updates`."""


def is_valid_update(update: Pixels) -> bool:
    """Return whether every value of `update` is finite and within `MAX_CHANGE` of zero."""
    return bool(update.min() > -MAX_CHANGE and update.max() < MAX_CHANGE)


def aggregate_updates(
    updates: Sequence[Update], site_weights: Sequence[float], layout: Layout, settings: Aggregation
) -> Pixels:
    """Return one update of `layout.size` values, by the aggregator that `settings.combine` names.

    `site_weights` has one weight for each of `updates`, and sums to 1.
    """
    aggregator: Aggregator = pkgutil.resolve_name(AGGREGATORS[settings.combine])
    return aggregator(updates, site_weights, layout, settings)


def compute_weighted_mean(
    updates: Sequence[Update],
    site_weights: Sequence[float],
    layout: Layout,
    _settings: Aggregation | None = None,
) -> Pixels:
    """Uses the fixed-point arithmetic of a masked sum, so that secure aggregation changes no bit of the model."""
    limit = Extent.limit_for(update.extent for update in updates)

    def encode_update(index: int) -> Residues:
        return Residues.of(updates[index].values, layout, site_weights[index], limit)

    total = Residues(layout)
    for encoded in map_ahead(encode_update, range(len(updates)), _THREAD_COUNT):
        total.add(encoded)
    return total.mean(sum(site_weights), limit)


def compute_median(
    updates: Sequence[Update], _site_weights: Sequence[float], _layout: Layout, _settings: Aggregation
) -> Pixels:
    return _average_central_values(updates, len(updates))


def compute_trimmed_mean(
    updates: Sequence[Update], _site_weights: Sequence[float], _layout: Layout, settings: Aggregation
) -> Pixels:
    return _average_central_values(updates, math.ceil(settings.trim * len(updates)))


def _average_central_values(updates: Sequence[Update], trim_count: int) -> Pixels:
    """Drop `trim_count` values at each end of every coordinate, but keep at least one.

    Every site counts equally, since a weight depends on what a site claims.
    """
    trim_count = min(trim_count, (len(updates) - 1) // 2)
    ordered = np.sort([update.values for update in updates], axis=0)
    return np.asarray(ordered[trim_count : len(updates) - trim_count].mean(axis=0))
