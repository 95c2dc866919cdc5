"""Take the sites that have trained through the four steps of a masked sum."""

from collections.abc import Callable, Mapping

import numpy as np

from ldct_imaging.image import Pixels
from ldct_models.networks.weight_layout import Layout
from ldct_protocol.flower import Grid
from ldct_protocol.schemas.exclusion_reason import Absence
from ldct_protocol.schemas.messages import Absent, Action, Instruction
from ldct_protocol.secure_aggregation import primitives
from ldct_protocol.secure_aggregation.messages import (
    MOST_SITES,
    Answer,
    Confirm,
    Deal,
    Dealt,
    Mask,
    Member,
    Reveal,
    Revealed,
    Signed,
    Step,
    threshold,
)
from ldct_protocol.secure_aggregation.unmasking import unmask
from ldct_protocol.security.keys import is_signed
from ldct_protocol.updates.fixed_point import Residues
from ldct_protocol.updates.quantisation import Octets
from ldct_server.rounds.broadcast import Exchange

_BYTES_A_MEMBER = 200


class SumError(Exception):
    """The sum was not completed. The message says why."""


class MaskedSum:
    def __init__(
        self,
        grid: Grid,
        instruction: Instruction,
        node_ids: Mapping[str, int],
        members: Mapping[str, Member],
        layout: Layout,
    ) -> None:
        if len(members) > MOST_SITES:
            raise SumError(f"secure aggregation takes at most {MOST_SITES} sites")
        self._grid, self._instruction, self._node_ids = grid, instruction, node_ids
        self._names, self._layout = list(members), layout
        self._deal = Deal(members=tuple(members.values()))
        self._limit = primitives.limit_of(self._deal)
        self._cohort = primitives.cohort_digest(self._deal)
        self.lost: dict[str, Absent] = {}
        """The sites that fell out, at any step."""
        self.summed: list[str] = []
        """The sites whose updates are in the sum. One that fell out late is in both."""

    def run(self, quorum: int, before_masking: Callable[[], None]) -> Pixels:
        """The weighted mean of the updates. Raises `SumError`."""
        members, fewest = self._deal.members, threshold(len(self._names))
        dealt = self._ask(dict.fromkeys(range(len(members)), self._deal), Dealt, max(fewest, quorum))
        before_masking()
        masks = {
            at: Mask(boxes={dealer: one.boxes[at] for dealer, (one, _) in dealt.items()}) for at in dealt
        }
        said = primitives.dealers_statement(self._cohort, dealt)
        total = Residues(self._layout)
        masked = self._ask(masks, Signed, max(fewest, quorum), said=said, size=len(total.octets))
        for _, array in masked.values():
            total.add(Residues(self._layout, array))

        confirm = Confirm(survivors={at: one.signature for at, (one, _) in masked.items()})
        said = primitives.survivors_statement(self._cohort, masked)
        confirmed = self._ask(dict.fromkeys(masked, confirm), Signed, fewest, said=said)
        reveal = Reveal(confirmations={at: one.signature for at, (one, _) in confirmed.items()})
        revealed = self._ask(dict.fromkeys(confirmed, reveal), Revealed, fewest)
        try:
            unmask(total, members, dealt, masked, {at: one for at, (one, _) in revealed.items()})
        except ValueError:
            raise SumError("a site's shares were wrong") from None
        weight, extents = (
            sum(members[at].weight for at in masked),
            [primitives.extent_of(members[at].offer) for at in masked],
        )
        if not total.could_be_sum_of(extents, weight, self._limit):
            raise SumError("the sum was larger than its parts, so a site sent wrong numbers")
        self.summed = [self._names[at] for at in masked]
        return total.mean(weight, self._limit)

    def _ask[Expected: Answer](
        self,
        steps: Mapping[int, Step],
        expected: type[Expected],
        fewest: int,
        *,
        said: bytes = b"",
        size: int = 0,
    ) -> dict[int, tuple[Expected, Octets]]:
        """The sound answers by place, each with `size` bytes. A signature must be of `said`."""
        places = {self._names[at]: at for at in steps}
        exchange = Exchange(
            self._grid,
            Action.MASK,
            self._instruction,
            {site: self._node_ids[site] for site in places},
            (expected,),
            steps={site: steps[at] for site, at in places.items()},
            reply_bytes=size + _BYTES_A_MEMBER * len(self._names),
        )
        sound = {}
        for site, (answer, array) in exchange.answers(exchange.send()).items():
            array = np.empty(0, np.uint8) if array is None else array
            if isinstance(answer, Absent):
                self.lost[site] = answer
            elif len(array) == size and self._is_sound(answer, places[site], said):
                sound[places[site]] = answer, array
            else:
                self.lost[site] = Absent(why=Absence.INVALID_REPLY)
        if len(sound) < fewest:
            raise SumError(f"the masked sum kept {len(sound)} of the {fewest} sites that it needs")
        return sound

    def _is_sound(self, answer: Answer, place: int, said: bytes) -> bool:
        if isinstance(answer, Signed):
            return is_signed(self._deal.members[place].identity_pem, said, answer.signature)
        return len(answer.boxes if isinstance(answer, Dealt) else answer.shares) == len(self._names)
