"""A new aggregator or server optimiser is one function and one registry entry."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from ldct_core.errors import FedctError
from ldct_models.networks.weight_layout import Layout
from ldct_protocol.aggregation import AGGREGATORS, SERVER_OPTIMISERS
from ldct_protocol.aggregation.aggregators import Update, aggregate_updates
from ldct_protocol.aggregation.server_optimisers import apply_server_optimiser
from ldct_protocol.schemas.job import Aggregation, Job
from ldct_protocol.updates.fixed_point import Extent

LAYOUT = Layout(2, 1)


def create_updates(*rows):
    return [Update(values, Extent.of(values, LAYOUT)) for values in np.array(rows, np.float32)]


@pytest.mark.parametrize("name", AGGREGATORS)
def test_equal_updates_aggregate_to_themselves(name):
    updates = create_updates(*[[0.5, -0.25, 1]] * 3)
    result = aggregate_updates(updates, [0.5, 0.3, 0.2], LAYOUT, Aggregation(combine=name))
    assert result == pytest.approx(updates[0].values, abs=1e-3)


@pytest.mark.parametrize("name", SERVER_OPTIMISERS)
def test_server_optimiser_follows_the_update_and_only_averages_statistics(name):
    update = np.array([0.5, -0.25, 1], np.float32)
    weights, _ = apply_server_optimiser(
        np.zeros(3, np.float32), update, {}, Aggregation(strategy=name), LAYOUT
    )
    assert weights.dtype == np.float32
    assert (np.sign(weights) == np.sign(update)).all()
    assert weights[2] == update[2]


def test_registered_functions_are_accepted_in_a_job_and_called(monkeypatch):
    values = {
        "aggregation": {"combine": "maximum", "strategy": "sign"},
        "protection": {"secure_aggregation": "off"},
    }
    with pytest.raises(FedctError, match="choose from mean, median, trimmed-mean"):
        Job.checked(values, source="job.toml")
    module = SimpleNamespace(
        compute_maximum=lambda updates, *_: np.max([update.values for update in updates], axis=0),
        compute_sign_step=lambda change, moments, _settings: (np.sign(change), moments),
    )
    monkeypatch.setitem(sys.modules, "toy", module)
    monkeypatch.setitem(AGGREGATORS, "maximum", "toy:compute_maximum")
    monkeypatch.setitem(SERVER_OPTIMISERS, "sign", "toy:compute_sign_step")
    settings = Job.checked(values, source="job.toml").aggregation
    update = aggregate_updates(create_updates([2, -3, 4], [-5, -2, 6]), [0.5, 0.5], LAYOUT, settings)
    weights, _ = apply_server_optimiser(np.zeros(3, np.float32), update, {}, settings, LAYOUT)
    assert weights.tolist() == [1, -1, 6]
