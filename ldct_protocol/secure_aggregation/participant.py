"""A site's side of one masked sum. Its secrets are only ever in memory."""

import secrets
from collections.abc import Collection, Mapping
from contextlib import suppress
from statistics import median

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from ldct_imaging.image import Pixels
from ldct_models.networks.weight_layout import Layout
from ldct_protocol.aggregation.site_weights import are_weights_balanced
from ldct_protocol.flower.shamir import create_shares
from ldct_protocol.secure_aggregation import primitives
from ldct_protocol.secure_aggregation.messages import (
    SEED_BYTES,
    Answer,
    Confirm,
    Deal,
    Dealt,
    Mask,
    Member,
    Offer,
    Reveal,
    Revealed,
    Signed,
    Step,
    threshold,
)
from ldct_protocol.security.keys import PrivateKey, fingerprint, is_signed, public_pem, sign
from ldct_protocol.updates.fixed_point import Extent, Residues, power_above

_MOST_LIMIT_RATIO = 256


class BreachError(Exception):
    """The coordinator asked for something that could expose an update."""


class Masker:
    """Answers each step once and in order. After a `BreachError` it answers nothing."""

    def __init__(
        self,
        identity: PrivateKey,
        occasion: str,
        update: Pixels,
        layout: Layout,
        peers: Collection[str] | None = None,
    ) -> None:
        """With `peers`, every other member's key must have one of those fingerprints."""
        self._identity, self._occasion, self._update, self._peers = identity, occasion, update, peers
        self._own_seed, self._key_seed = secrets.token_bytes(SEED_BYTES), secrets.token_bytes(SEED_BYTES)
        self._sealing, self._masking = X25519PrivateKey.generate(), primitives.key_from(self._key_seed)
        sealing, masking = map(primitives.public_hex, (self._sealing, self._masking))
        self._layout, extent = layout, Extent.of(update, layout)
        signature = sign(identity, primitives.offer_statement(occasion, sealing, masking, extent))
        self.offer = Offer(
            sealing=sealing, masking=masking, norm=extent.norm, peak=extent.peak, signature=signature
        )
        self._due: list[type] = [Deal, Mask, Confirm, Reveal]
        self._members: tuple[Member, ...] = ()
        self._place, self._limit, self._cohort = 0, extent, ""
        self._boxes: Mapping[int, str] = {}
        self._survivors: Collection[int] = ()

    def answer(self, step: Step) -> tuple[Answer, Residues | None]:
        due, self._due = self._due, []
        _require(due[:1] == [type(step)], "a step came twice, or out of order")
        answer: tuple[Answer, Residues | None]
        try:
            if isinstance(step, Deal):
                answer = self._deal(step), None
            elif isinstance(step, Mask):
                answer = self._mask(step)
            elif isinstance(step, Confirm):
                answer = self._confirm(step), None
            else:
                answer = self._reveal(step), None
        except ValueError:
            raise BreachError("a member's key is unusable") from None
        self._due = due[1:]
        return answer

    def _deal(self, deal: Deal) -> Dealt:
        members, own = deal.members, public_pem(self._identity.public_key())
        prints = [fingerprint(member.identity_pem) for member in members]
        round_keys = {key for member in members for key in (member.offer.sealing, member.offer.masking)}
        _require(len(members) >= threshold(len(members)), "the sum has fewer than three sites")
        _require(len(set(prints)) == len(members) == len(round_keys) / 2, "a key appears twice")
        _require(fingerprint(own) in prints, "this site is not a member")
        self._place = prints.index(fingerprint(own))
        _require(members[self._place].offer == self.offer, "this site's keys were changed")
        if self._peers is not None:
            strangers = set(prints) - {*self._peers, fingerprint(own)}
            _require(not strangers, f"policy.peers lacks {', '.join(sorted(strangers)[:3])}")
        _require(
            all(
                primitives.is_genuine(member.offer, member.identity_pem, self._occasion) for member in members
            ),
            "a member did not sign its keys for this round, this model and these settings",
        )
        limit, usual = primitives.limit_of(deal), median(member.offer.norm for member in members)
        _require(
            limit.norm <= _MOST_LIMIT_RATIO * power_above(usual), "one update is far larger than the others"
        )
        _require(are_weights_balanced([member.weight for member in members]), "the weights single out a site")
        self._members, self._limit, self._cohort = members, limit, primitives.cohort_digest(deal)
        own_shares, key_shares = (
            create_shares(seed, threshold(len(members)), len(members))
            for seed in (self._own_seed, self._key_seed)
        )
        return Dealt(
            boxes=tuple(
                primitives.seal(
                    own_shares[at] + key_shares[at], self._sealing, member.offer.sealing, (self._place, at)
                )
                for at, member in enumerate(members)
            )
        )

    def _mask(self, step: Mask) -> tuple[Signed, Residues]:
        self._require_enough(step.boxes, range(len(self._members)))
        self._boxes = step.boxes
        masked = Residues.of(self._update, self._layout, self._members[self._place].weight, self._limit)
        masked.add(primitives.own_mask(self._own_seed, self._layout))
        for at in step.boxes.keys() - {self._place}:
            primitives.add_pair_mask(
                masked, self._masking, self._members[at].offer.masking, is_first=self._place < at
            )
        return self._signed(primitives.dealers_statement(self._cohort, step.boxes)), masked

    def _confirm(self, step: Confirm) -> Signed:
        """Were a site told of other dealers than the rest, all those that it masked with could be declared lost."""
        self._require_enough(step.survivors, self._boxes)
        self._require_signed(step.survivors, primitives.dealers_statement(self._cohort, self._boxes))
        self._survivors = step.survivors.keys()
        return self._signed(primitives.survivors_statement(self._cohort, self._survivors))

    def _reveal(self, step: Reveal) -> Revealed:
        self._require_enough(step.confirmations, self._survivors)
        self._require_signed(
            step.confirmations, primitives.survivors_statement(self._cohort, self._survivors)
        )
        shares: list[str | None] = [None] * len(self._members)
        for at, box in self._boxes.items():
            with suppress(InvalidTag):  # the other members' shares may still do
                both = primitives.unseal(
                    box, self._sealing, self._members[at].offer.sealing, (at, self._place)
                )
                half = len(both) // 2
                shares[at] = (both[:half] if at in self._survivors else both[half:]).hex()
        return Revealed(own_seed=self._own_seed.hex(), shares=tuple(shares))

    def _require_enough(self, places: Collection[int], among: Collection[int]) -> None:
        _require(self._place in places and set(places) <= set(among), "the list of members changed")
        _require(len(places) >= threshold(len(self._members)), "too few members are left")

    def _require_signed(self, signatures: Mapping[int, str], said: bytes) -> None:
        _require(
            all(is_signed(self._members[at].identity_pem, said, one) for at, one in signatures.items()),
            "the members were told different things",
        )

    def _signed(self, said: bytes) -> Signed:
        return Signed(signature=sign(self._identity, said))


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise BreachError(otherwise)
