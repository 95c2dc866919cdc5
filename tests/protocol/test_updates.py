"""Updates as they travel: compressed, and as the whole numbers of a sum."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ldct_models.networks import NETWORKS
from ldct_models.networks.denoiser import Denoiser
from ldct_models.networks.weight_layout import Layout
from ldct_models.training.settings import NetworkSettings
from ldct_protocol.aggregation.aggregators import Update, compute_weighted_mean, is_valid_update
from ldct_protocol.updates.fixed_point import Extent, Residues, norm_of, residue_bytes
from ldct_protocol.updates.quantisation import compress, compressed_bytes, expand


def mean_of(arrays, layout):
    updates = [Update(one, Extent.of(one, layout)) for one in arrays]
    return compute_weighted_mean(updates, [1 / len(arrays)] * len(arrays), layout)


@pytest.mark.parametrize("name", NETWORKS)
def test_an_update_is_about_a_quarter_of_float32_and_a_masked_one_half(name):
    layout = Denoiser("hu-image", NetworkSettings(name=name)).layout
    assert (
        compressed_bytes(layout) < 0.265 * 4 * layout.size and residue_bytes(layout) < 0.51 * 4 * layout.size
    )


@given(st.integers(1, 2000), st.integers(0, 9), st.sampled_from([0, 1e-20, 1e-3, 900]))
def test_compression_keeps_each_change_to_half_a_step_and_statistics_exactly(parameters, statistics, size):
    layout = Layout(parameters, statistics)
    update = np.random.default_rng(parameters).normal(0, size, layout.size).astype(np.float32)
    back = expand(np.frombuffer(compress(update, layout).tobytes(), np.uint8), layout)
    assert np.abs(back - update).max() <= np.abs(update).max() / 253
    assert (back[parameters:] == update[parameters:]).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [np.nan, np.inf, 3e38])
def test_a_wild_scale_is_found_out(scale):
    packed = compress(np.float32([1, 0]), Layout(2))
    packed[:4].view(np.float32)[:] = scale
    assert not is_valid_update(expand(packed, Layout(2)))


def test_a_thousand_sites_neither_overflow_nor_drown_in_rounding():
    rng, layout = np.random.default_rng(0), Layout(1000)
    updates = (rng.normal(0, 0.02, 1000) + rng.normal(0, 0.02, (1000, 1000))).astype(np.float32)
    updates[:, :2] = 1, -1
    error = mean_of(updates, layout) - updates.mean(0)
    assert norm_of(error) < 0.03 * norm_of(updates.mean(0)[2:])


def test_no_weight_is_small_enough_to_take_a_site_out_of_a_sum():
    layout, limit = Layout(200_000), Extent(1, 1)
    residues = Residues.of(np.full(layout.size, 0.001, np.float32), layout, 0.001, limit)
    assert residues.mean(0.001, limit).mean() == pytest.approx(0.001, rel=0.05)


def test_one_wild_value_is_clipped_and_leaves_the_steps_fine():
    updates = np.random.default_rng(0).uniform(-1, 1, (3, 100)).astype(np.float32)
    updates[0, 0] = 9000
    error = mean_of(updates, Layout(100)) - updates.clip(-16, 16).mean(0)
    assert np.abs(error).max() < 2e-3


def test_a_sum_that_is_still_masked_is_found_out_however_large_the_norms():
    layout, extent = Layout(1000), Extent(1e6, 1)
    honest = Residues.of(np.ones(1000, np.float32), layout, 1, extent)
    masked = Residues(layout, np.random.default_rng(0).integers(256, size=2000, dtype=np.uint8))
    assert honest.could_be_sum_of([extent], 1, extent) and not masked.could_be_sum_of([extent], 1, extent)
