"""The masked sum without a network: what it gives an honest coordinator, and what it refuses a lying one."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from ldct_models.networks.weight_layout import Layout
from ldct_protocol.secure_aggregation.messages import Confirm, Deal, Mask, Member, Offer, Reveal, threshold
from ldct_protocol.secure_aggregation.participant import BreachError, Masker
from ldct_protocol.secure_aggregation.primitives import is_genuine, occasion, offer_statement
from ldct_protocol.secure_aggregation.unmasking import unmask
from ldct_protocol.security.keys import fingerprint, new_key, public_pem, sign
from ldct_protocol.updates.fixed_point import Extent, Residues
from tests.support.federation import tiny_job

LAYOUT = Layout(1901, 99)


class Cohort:
    def __init__(self, count=4, occasions=None, peers=None):
        self.keys = [new_key() for _ in range(count)]
        self.updates = np.random.default_rng(count).normal(0, 0.01, (count, LAYOUT.size)).astype(np.float32)
        self.weights = np.arange(1, count + 1) / sum(range(count + 1))
        pems = [public_pem(key.public_key()) for key in self.keys]
        known = peers and [fingerprint(pems[at]) for at in peers]
        self.sites = [
            Masker(key, named, update, LAYOUT, known)
            for key, update, named in zip(self.keys, self.updates, occasions or ["x"] * count, strict=True)
        ]
        self.members = [
            Member(identity_pem=pem, offer=site.offer, weight=weight)
            for pem, site, weight in zip(pems, self.sites, self.weights, strict=True)
        ]
        self.limit, self.everyone = (
            Extent.limit_for(Extent.of(one, LAYOUT) for one in self.updates),
            range(count),
        )
        self.dealt, self.masked, self.confirmed = {}, {}, {}

    def deal(self, asked, members=None):
        step = Deal(members=members or self.members)
        self.dealt |= {at: self.sites[at].answer(step)[0] for at in asked}

    def mask(self, asked, dealers=None):
        for at in asked:
            boxes = {dealer: self.dealt[dealer].boxes[at] for dealer in dealers or self.dealt}
            self.masked[at] = self.sites[at].answer(Mask(boxes=boxes))

    def confirm(self, asked, survivors=None):
        step = Confirm(survivors={at: self.masked[at][0].signature for at in survivors or self.masked})
        self.confirmed |= {at: self.sites[at].answer(step)[0].signature for at in asked}

    def total(self):
        total = Residues(LAYOUT)
        for _, masked in self.masked.values():
            total.add(masked)
        return total

    def reveal(self, asked):
        return {at: self.sites[at].answer(Reveal(confirmations=self.confirmed))[0] for at in asked}


@settings(max_examples=30)
@given(st.integers(3, 9), st.data())
def test_the_sum_is_the_plain_one_whoever_is_lost_and_whenever(count, data):
    cohort = Cohort(count)
    lost = data.draw(
        st.dictionaries(
            st.sampled_from(cohort.everyone), st.integers(0, 3), max_size=count - threshold(count)
        )
    )
    left = [[at for at in cohort.everyone if lost.get(at, 4) > step] for step in range(4)]
    cohort.deal(left[0])
    cohort.mask(left[1])
    cohort.confirm(left[2])
    unmask(total := cohort.total(), cohort.members, left[0], left[1], cohort.reveal(left[3]))
    weights = cohort.weights[left[1]]
    expected = np.average(cohort.updates[left[1]].astype(float), 0, weights)
    errors = np.abs(total.mean(weights.sum(), cohort.limit) - expected)
    assert errors.max() < 5e-5 and errors[LAYOUT.parameters :].max() < 2e-8


def test_a_masked_update_looks_like_noise():
    cohort = Cohort(3)
    cohort.deal(cohort.everyone)
    cohort.mask(cohort.everyone)
    cohort.confirm(cohort.everyone)
    for masked in (cohort.masked[0][1], cohort.total()):
        assert stats.kstest(masked.octets.view(np.uint16) / 2**16, "uniform").pvalue > 1e-9


def test_a_round_is_named_by_all_that_could_silence_a_site():
    job, weights = tiny_job(), np.zeros(3, np.float32)
    slowed, seen = tiny_job(training={"learning_rate": 1e-30}), tiny_job(sites={"a": {}})
    names = [
        occasion("a", *rest)
        for rest in ((job, 1, weights), (slowed, 1, weights), (job, 2, weights), (job, 1, weights + 1))
    ]
    assert len(set(names)) == 4 and occasion("a", seen, 1, weights) == names[0]


@pytest.mark.parametrize("sealing", ["00" * 32, "09" + "00" * 31])
def test_a_signed_offer_with_useless_keys_is_not_genuine(sealing):
    key, masking = new_key(), "09" + "00" * 31
    signature = sign(key, offer_statement("x", sealing, masking, Extent(1, 1)))
    assert not is_genuine(
        Offer(sealing=sealing, masking=masking, norm=1, peak=1, signature=signature),
        public_pem(key.public_key()),
        "x",
    )


def changed(members, place, **changes):
    return [one.model_copy(update=changes) if at == place else one for at, one in enumerate(members)]


@pytest.mark.parametrize(
    ("lie", "expected"),
    [
        (lambda members: members[:2], "fewer than three"),
        (lambda members: [members[0], members[1], members[1]], "twice"),
        (lambda members: members[1:], "not a member"),
        (lambda members: changed(members, 0, offer=Cohort(3).members[0].offer), "keys were changed"),
        (lambda members: changed(members, 1, offer=Cohort(3).members[0].offer), "did not sign"),
        (
            lambda members: changed(members, 1, offer=members[1].offer.model_copy(update={"norm": 1e6})),
            "did not sign",
        ),
        (
            lambda members: changed(members, 1, offer=members[1].offer.model_copy(update={"peak": 64.0})),
            "did not sign",
        ),
        (lambda members: changed(members, 1, identity_pem="junk"), "unusable"),
        (lambda members: changed(changed(members, 1, weight=1e-9), 0, weight=0.3 - 1e-9), "single out"),
    ],
    ids=range(9),
)
def test_a_false_cohort_is_refused(lie, expected):
    cohort = Cohort()
    with pytest.raises(BreachError, match=expected):
        cohort.deal([0], lie(cohort.members))
    with pytest.raises(BreachError, match="out of order"):
        cohort.deal([0])


def test_sites_that_were_given_different_models_or_unknown_peers_refuse():
    with pytest.raises(BreachError, match="this round, this model"):
        Cohort(3, occasions="xxy").deal([0])
    Cohort(3, peers=[1, 2]).deal([0])
    with pytest.raises(BreachError, match="peers lacks"):
        Cohort(4, peers=[1, 2]).deal([0])


def test_no_step_goes_on_with_too_few_or_comes_twice():
    cohort = Cohort(6)
    cohort.deal(cohort.everyone)
    with pytest.raises(BreachError, match="too few"):
        cohort.mask([0], dealers=[0, 1, 2])
    cohort.mask(range(1, 6))
    with pytest.raises(BreachError, match="twice"):
        cohort.mask([1])
    with pytest.raises(BreachError, match="too few"):
        cohort.confirm([2], survivors=[2, 3, 4])
    cohort.confirm([3, 4, 5])
    with pytest.raises(BreachError, match="too few"):
        cohort.reveal([3])


def test_a_site_cannot_be_lost_for_some_and_a_survivor_for_others():
    cohort = Cohort()
    cohort.deal(cohort.everyone)
    cohort.mask(cohort.everyone)
    cohort.confirm([0, 1])
    cohort.confirm([2, 3], survivors=[1, 2, 3])
    for at in cohort.everyone:
        with pytest.raises(BreachError):
            cohort.reveal([at])


def test_a_site_cannot_be_made_to_mask_only_with_those_who_are_then_declared_lost():
    cohort = Cohort(7)
    cohort.deal(cohort.everyone)
    cohort.mask([0], dealers=[0, 1, 2, 3])
    cohort.mask([4, 5, 6])
    with pytest.raises(BreachError, match="told different things"):
        cohort.confirm([4])
