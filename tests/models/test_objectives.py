from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from torch import nn

from ldct_imaging.image import Image
from ldct_models.data.examples import volume_example
from ldct_models.evaluation.validation_set import HeldOut
from ldct_models.methods import OBJECTIVES
from ldct_models.methods.inserted_noise import InsertedNoise
from ldct_models.methods.neighbours import Neighbours, compute_neighbour_target
from ldct_models.methods.supervised import Supervised
from ldct_models.networks.denoiser import Denoiser
from ldct_models.networks.discriminators import Discriminator
from ldct_models.training.settings import NetworkSettings, Recipe
from ldct_models.training.weighting import favour_the_hardest, site_weights
from tests.support.federation import TINY
from tests.support.training import (
    DATA,
    HELD_OUT,
    create_random_source,
    create_working_set,
    gain_db,
    image,
    trainer,
)

SMALL = NetworkSettings(width=8)


@pytest.mark.parametrize(
    ("objective", "recipe"),
    [*((name, {}) for name in OBJECTIVES), ("unlabelled", {"slmd": {"loss": "wls-tv"}})],
)
def test_every_objective_denoises_from_its_own_kind_of_data_and_keeps_ct_numbers(objective, recipe):
    training = trainer(objective, SMALL, **recipe)
    training.train({kind: DATA[kind] for kind in OBJECTIVES[objective].needs}, range(250), 250, [0])
    assert gain_db(training.denoiser) > 2
    if objective == "sdn-gmm":
        return
    held = HELD_OUT[1]
    error = (training.denoiser.predict(held.inputs) - held.references)[:, 0]
    flat = ndimage.minimum_filter(held.references[:, 0] == 40, 7, axes=(1, 2))
    assert abs(error[flat].mean()) < 2
    assert np.abs(error[flat]).max() < np.abs(held.inputs - held.references)[:, 0][flat].max()


@pytest.mark.parametrize("form", ["noise", "paper"])
def test_cyclegan_trains_a_reverse_generator_and_discriminators_that_are_no_part_of_the_model(form):
    training = trainer("cyclegan", cyclegan={"form": form}, batch_size=2)
    before = training.state()
    training.train(DATA, range(3), 3, [0])
    changed = {name.split(".")[1] for name, one in training.state().items() if (one != before[name]).any()}
    assert {"reverse", "judges"} <= changed
    assert training.denoiser.weights().shape == Denoiser("hu-image", TINY).weights().shape


def layers(network, kind):
    return [layer for layer in network.modules() if isinstance(layer, kind)]


def test_the_unpaired_papers_networks():
    generator = Denoiser("hu-image", NetworkSettings(name="inception-red")).network
    for kind in (nn.Conv2d, nn.ConvTranspose2d):
        assert Counter(layer.kernel_size[0] for layer in layers(generator, kind)) == {3: 9, 5: 4}
    judge = Discriminator(64, 64, dense=True)
    assert [layer.out_channels for layer in layers(judge, nn.Conv2d)] == [64, 64, 128, 128, 256, 256]
    assert [layer.out_features for layer in layers(judge, nn.Linear)] == [1024, 1]


def test_inserted_noise_is_fresh_in_training_and_fixed_in_validation():
    working_set = create_working_set(DATA["routine"])
    objective = InsertedNoise(Recipe(patch_size=32), Denoiser("hu-image", TINY))
    low, target, _ = objective.sample_patches({"routine": working_set}, 40, create_random_source())
    variances = (low - target).var((1, 2, 3))
    assert variances.max() > 3 * variances.min()
    scored, again = (HeldOut.regions("inserted noise", DATA["routine"], 40, 32) for _ in range(2))
    assert (scored.inputs == again.inputs).all()
    assert (scored.references == working_set.get_fixed_patches(40, 32).hu.numpy()).all()
    added = (scored.inputs - scored.references)[scored.references > -500]
    assert added.std() == pytest.approx(15 * 3**0.5, rel=0.25)


def test_a_finding_in_one_slice_stays_in_that_slices_target():
    centre, before, after = (image(0, 20, draw) for draw in range(3))
    spotted = centre.hu.copy()
    spotted[20:23, 62:65] += 250
    example = volume_example(Image(spotted, centre.padding), before, after)
    target, agrees = compute_neighbour_target(create_working_set([example]).get_fixed_patches(1, 128))
    assert (target[0, 0].numpy() == spotted)[20:23, 62:65].all()
    assert agrees.float().mean() > 0.9


def test_objectives_take_turns_by_their_shares(monkeypatch):
    turns, loss = Counter(), Supervised.loss
    monkeypatch.setattr(
        Supervised, "loss", lambda self, *rest: turns.update([type(self)]) or loss(self, *rest)
    )
    trainer({"pairs": 0.75, "neighbours": 0.25}).train(DATA, range(40), 40, [0])
    assert turns == pytest.approx({Supervised: 30, Neighbours: 10}, abs=1)


SITES = st.dictionaries(st.sampled_from(sorted(OBJECTIVES)), st.integers(1, 10**6), min_size=1, max_size=2)


@given(st.lists(SITES, min_size=1, max_size=6), st.floats(0, 0.99999))
def test_weights_are_shares(sites, progress):
    weights = site_weights(dict(enumerate(sites)), progress).values()
    assert min(weights) > 0 and sum(weights) == pytest.approx(1)


@given(st.lists(st.tuples(st.sampled_from(["cyclegan", "neighbours", "unlabelled"]), st.integers(1, 10**6))))
def test_no_number_of_weak_sites_outweighs_four_true_pairs(weak):
    sites = {index: dict([one]) for index, one in enumerate(weak)}
    assert site_weights(sites | {"paired": {"pairs": 4}})["paired"] > 0.5


def test_a_higher_loss_takes_weight_only_from_like_sites():
    sites = {"a": {"pairs": 9}, "b": {"pairs": 9}, "c": {"cyclegan": 9}}
    weights = favour_the_hardest({"a": 0.4, "b": 0.4, "c": 0.2}, sites, {"a": 0.4, "b": 0.1, "c": 50})
    assert weights == pytest.approx({"a": 0.8 * 2 / 3, "b": 0.8 / 3, "c": 0.2})


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=6))
def test_no_claimed_loss_more_than_quadruples_a_weight(losses):
    sites = {index: {"pairs": 9} for index in range(len(losses))}
    weights = favour_the_hardest(site_weights(sites), sites, dict(enumerate(losses))).values()
    assert sum(weights) == pytest.approx(1) and max(weights) <= 4.0001 * min(weights)


def test_weak_objectives_fade_and_inserted_noise_does_not():
    sites = {"a": {"pairs": 100}, "b": {"inserted-noise": 100}, "c": {"neighbours": 100}}
    assert site_weights(sites, 0.999) == pytest.approx({"a": 2 / 3, "b": 1 / 3, "c": 0}, abs=1e-3)


def test_a_sites_weight_does_not_depend_on_which_of_its_objectives_bring_the_same_kind():
    assert site_weights({"a": {"slmd": 10}, "b": {"pairs": 30}}) == pytest.approx({"a": 0.25, "b": 0.75})
