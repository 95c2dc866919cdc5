"""From a round's replies to one update: which to believe, how much each counts, and their sum."""

from collections.abc import Callable, Mapping

from ldct_imaging.image import Pixels
from ldct_models.networks.weight_layout import Layout
from ldct_models.training.weighting import favour_the_hardest, site_weights
from ldct_protocol.aggregation.aggregators import MAX_CHANGE, Update, aggregate_updates, is_valid_update
from ldct_protocol.aggregation.site_weights import apply_minimum_weight
from ldct_protocol.flower import Grid
from ldct_protocol.schemas.exclusion_reason import Absence
from ldct_protocol.schemas.messages import Absent, Instruction, Trained
from ldct_protocol.secure_aggregation.messages import Member, Offer
from ldct_protocol.secure_aggregation.primitives import is_genuine, occasion
from ldct_protocol.updates.fixed_point import Extent
from ldct_protocol.updates.quantisation import Octets, compressed_bytes, expand
from ldct_server.rounds.secure_sum import MaskedSum, SumError
from ldct_server.rounds.site_manager import Roster
from ldct_server.rounds.update_validation import outsized


class Harvest:
    def __init__(
        self,
        instruction: Instruction,
        weights: Pixels,
        layout: Layout,
        roster: Roster,
        answers: Mapping[str, tuple[Trained | Absent, Octets | None]],
    ) -> None:
        self._instruction, self._layout, self._roster = instruction, layout, roster
        self._keys = roster.public_keys() if instruction.masked else {}
        self._occasion = (
            occasion(instruction.job_id, instruction.job, instruction.round, weights)
            if instruction.masked
            else ""
        )
        self._updates: dict[str, Update] = {}
        self._offers: dict[str, Offer] = {}
        self._norms: dict[str, float] = {}
        self.outcomes: dict[str, Trained | Absent] = {}
        """A site is `Trained` for as long as its update counts."""
        for site, (answer, update) in answers.items():
            believed = isinstance(answer, Absent) or self._take(site, answer, update)
            self.outcomes[site] = answer if believed else Absent(why=Absence.INVALID_REPLY)
        for site in outsized(self._norms):
            self.outcomes[site] = Absent(why=Absence.OUTSIZED)

    @property
    def trained(self) -> dict[str, Trained]:
        return {site: outcome for site, outcome in self.outcomes.items() if isinstance(outcome, Trained)}

    def update(self, grid: Grid, node_ids: Mapping[str, int], before_masking: Callable[[], None]) -> Pixels:
        """Raises `SumError`."""
        if len(self.trained) < self._roster.quorum:
            raise SumError(f"too few sites had trained ({len(self.trained)} of {self._roster.quorum})")
        shares = self._shares()
        if not self._instruction.masked:
            updates = [self._updates[site] for site in shares]
            return aggregate_updates(
                updates, list(shares.values()), self._layout, self._instruction.job.aggregation
            )
        members = {
            site: Member(identity_pem=self._keys[site], offer=self._offers[site], weight=share)
            for site, share in shares.items()
        }
        masked = MaskedSum(grid, self._instruction, node_ids, members, self._layout)
        try:
            return masked.run(self._roster.quorum, before_masking)
        finally:
            self.outcomes |= {site: why for site, why in masked.lost.items() if site not in masked.summed}

    def _take(self, site: str, answer: Trained, packed: Octets | None) -> bool:
        if not self._instruction.masked:
            if packed is None or len(packed) != compressed_bytes(self._layout):
                return False
            if not is_valid_update(values := expand(packed, self._layout)):
                return False
            extent = Extent.of(values, self._layout)
            self._updates[site], self._norms[site] = Update(values, extent), extent.norm
            return True
        offer = answer.offer
        if not offer or offer.norm > MAX_CHANGE * self._layout.size**0.5:
            return False
        if not is_genuine(offer, self._keys.get(site, ""), self._occasion):
            return False
        self._offers[site], self._norms[site] = offer, offer.norm
        return True

    def _shares(self) -> dict[str, float]:
        objectives = {site: self._roster.profiles[site].objectives for site in self.trained}
        weights = site_weights(objectives, (self._instruction.round - 1) / self._instruction.job.rounds)
        losses = {site: outcome.loss or 0 for site, outcome in self.trained.items()}
        return apply_minimum_weight(favour_the_hardest(weights, objectives, losses))
