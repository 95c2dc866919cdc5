"""Our Flower Strategy: whom to ask, and the commit of each round."""

import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ldct_core.disk_space import require_room
from ldct_imaging.image import Pixels
from ldct_protocol.aggregation.server_optimisers import Moments, apply_server_optimiser
from ldct_protocol.flower import ArrayRecord, ConfigRecord, Grid, Message, MetricRecord, Strategy
from ldct_protocol.flower.base_grid import online_sites
from ldct_protocol.flower.serialisation import to_record
from ldct_protocol.schemas.exclusion_reason import Absence
from ldct_protocol.schemas.messages import Absent, Action, Instruction, Scored, Trained, Validation
from ldct_protocol.updates.quantisation import compressed_bytes
from ldct_server.jobs.checkpoints import Checkpoints
from ldct_server.rounds.broadcast import Exchange
from ldct_server.rounds.round_aggregator import Harvest
from ldct_server.rounds.secure_sum import SumError
from ldct_server.rounds.site_manager import Roster
from ldct_server.rounds.update_validation import fault_of
from ldct_server.store.jobs import RoundReport
from ldct_server.workspace import Workspace


class Attempt(NamedTuple):
    """How the latest attempt at a round went."""

    absences: Mapping[str, Absent] = {}
    losses: tuple[float | None, ...] = ()
    """Of each site that trained."""
    setback: str | None = None
    """Why the model did not change."""


class FederatedStrategy(Strategy):
    """Continues from the job's last committed round."""

    _training: Exchange[Trained]
    _scoring: Exchange[Scored]
    _grid: Grid

    def __init__(self, workspace: Workspace, job_id: str) -> None:
        self._jobs, self._job_id, self._folder = workspace.store.jobs, job_id, workspace.folder
        row = self._jobs.get(job_id)
        self.job, self.committed_round, self._masked_round = row.job, row.round, row.masked_round
        self._roster = Roster(workspace.store, row)
        self._checkpoints = Checkpoints(workspace, job_id, self.job)
        self._layout = self._checkpoints.denoiser.layout
        self._weights, self._moments = self._checkpoints.resume(row.round)
        self.arrays = to_record(self._weights)
        self._node_ids: dict[str, int] = {}
        self._started_at = 0.0
        self.attempt = Attempt()
        if row.masked_round > row.round:
            void = "the coordinator stopped during the masked sum"
            self._commit(
                RoundReport(row.masked_round, time.time(), {}, void=void), self._weights, self._moments
            )

    def summary(self) -> None:
        """The job's settings are in SQL and on the dashboard, so Flower's log gets none."""

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        require_room(self._folder)
        self._grid, self._node_ids = grid, self._roster.gather(grid)
        self._started_at = time.time()
        training = {site: node_id for site, node_id in self._node_ids.items() if self._roster.trains(site)}
        scoring = {site: node_id for site, node_id in self._node_ids.items() if site not in training}
        self._training = Exchange(
            grid,
            Action.TRAIN,
            self._instruction(server_round),
            training,
            (Trained,),
            arrays,
            reply_bytes=compressed_bytes(self._layout),
        )
        self._scoring = Exchange(
            grid, Action.SCORE, self._instruction(server_round - 1), scoring, (Scored,), arrays
        )
        return self._training.messages + self._scoring.messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Returns nothing where the round is to be repeated.

        A round that cannot be repeated is committed as void, with the model as it was. That is so once a masked
        update has been asked for, since two sums of one round would differ by a single site's update.
        """
        replies = list(replies)
        harvest = Harvest(
            self._instruction(server_round),
            self._weights,
            self._layout,
            self._roster,
            self._training.answers(replies),
        )
        weights, moments, setback, repeatable = self._advance(server_round, harvest)
        outcomes: dict[str, Trained | Scored | Absent] = {
            **{site: self._roster.why_not_asked(site) for site in self._roster.profiles},
            **{site: answer for site, (answer, _) in self._scoring.answers(replies).items()},
            **harvest.outcomes,
        }
        absences = {site: outcome for site, outcome in outcomes.items() if isinstance(outcome, Absent)}
        self._roster.take_note({site: outcomes[site] for site in self._node_ids})
        self.attempt = Attempt(absences, tuple(one.loss for one in harvest.trained.values()), setback)
        if repeatable:
            return None, None
        if not setback:
            self._roster.contributors.update(harvest.trained)
        arrived_at = {reply.metadata.src_node_id: reply.metadata.created_at for reply in replies}
        replied_s = {
            site: max(arrived_at[node_id] - self._started_at, 0)
            for site, node_id in self._node_ids.items()
            if node_id in arrived_at
        }
        self._commit(
            RoundReport(server_round, self._started_at, outcomes, replied_s, void=setback), weights, moments
        )
        return self.arrays, MetricRecord({"sites": 0 if setback else len(harvest.trained)})

    def _advance(self, number: int, harvest: Harvest) -> tuple[Pixels, Moments, str | None, bool]:
        """The next weights and moments, any setback, and whether to repeat the round for it."""

        def before_masking() -> None:
            self._jobs.note_masking(self._job_id, number)
            self._masked_round = number

        try:
            update = harvest.update(self._grid, self._node_ids, before_masking)
        except SumError as error:
            # Sites remember a round that the coordinator does not, where it was restored from a backup.
            spent = self._masked_round == number or Absent(why=Absence.SUMMED) in harvest.outcomes.values()
            return self._weights, self._moments, str(error), not spent
        weights, moments = apply_server_optimiser(
            self._weights, update, self._moments, self.job.aggregation, self._layout
        )
        if fault := fault_of(self._checkpoints.denoiser, weights):
            return self._weights, {}, fault, False  # the momentum may be what carried it there
        return weights, moments, None, False

    def _commit(self, report: RoundReport, weights: Pixels, moments: Moments) -> None:
        contributors = [self._roster.profiles[site] for site in self._roster.contributors]
        sha256 = self._checkpoints.save(report.number, weights, moments, contributors)
        self._jobs.commit_round(
            self._job_id, report._replace(masked=self._roster.masked, model_sha256=sha256)
        )
        self._checkpoints.prune()
        self._weights, self._moments, self.committed_round = weights, moments, report.number
        self.arrays = to_record(weights)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Only the last round needs this. Every other is scored in the same exchange that trains the next."""
        if server_round < self.job.rounds:
            return []
        sites = {
            site: node_id for site, node_id in online_sites(grid).items() if site in self._roster.profiles
        }
        self._scoring = Exchange(
            grid, Action.SCORE, self._instruction(server_round), sites, (Scored,), arrays
        )
        return self._scoring.messages

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        if server_round < self.job.rounds:
            return None
        validations: dict[str, Validation] = {
            site: answer.validation
            for site, (answer, _) in self._scoring.answers(replies).items()
            if isinstance(answer, Scored) and answer.validation
        }
        self._jobs.record_scores(self._job_id, server_round, validations)
        self._checkpoints.prune()
        return MetricRecord({"sites": len(validations)})

    def _instruction(self, number: int) -> Instruction:
        return Instruction(job_id=self._job_id, job=self.job, round=number, masked=self._roster.masked)
