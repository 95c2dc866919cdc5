"""Jobs and what happened in them."""

import time
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

from sqlalchemy import select, update
from sqlalchemy.orm import Session, sessionmaker

from ldct_core.errors import FedctError, MissingError
from ldct_models.data.kinds import Reference
from ldct_server.jobs.model_selection import is_new_best_round, select_validation_sites
from ldct_server.store.audit import record
from ldct_server.store.tables import JobRow, JobState, MetricRow, ParticipantRow, RoundRow

if TYPE_CHECKING:
    from ldct_models.report.schema import Verdict
    from ldct_protocol.schemas.job import Job
    from ldct_protocol.schemas.messages import Absent, Kept, Scored, Trained, Validation
    from ldct_protocol.schemas.site_profile import Profile

_FINISHED = (JobState.COMPLETED.value, JobState.FAILED.value, JobState.CANCELLED.value)
_UNDER_WAY = (JobState.QUEUED.value, JobState.WAITING.value, JobState.RUNNING.value)

Order = Literal["pause", "resume", "cancel"]
_ORDERS: dict[Order, tuple[tuple[str, ...], JobState]] = {
    "pause": (_UNDER_WAY, JobState.PAUSED),
    "resume": ((JobState.PAUSED.value,), JobState.QUEUED),
    "cancel": ((*_UNDER_WAY, JobState.PAUSED.value), JobState.CANCELLED),
}


class HaltedError(Exception):
    """A person has paused or cancelled the job."""


class RoundReport(NamedTuple):
    number: int
    started_at: float
    outcomes: Mapping[str, Trained | Scored | Absent]
    replied_s: Mapping[str, float] = {}
    masked: bool = False
    void: str | None = None
    """Why no update was applied."""
    model_sha256: str = ""


class Jobs:
    def __init__(self, sessions: sessionmaker[Session]) -> None:
        self._sessions = sessions

    def add(self, job_id: str, job: Job) -> None:
        row = JobRow(id=job_id, settings=job.model_dump(mode="json"))
        with self._sessions.begin() as session:
            session.add(row)
            record(session, "submitted", job=job_id, settings_sha256=job.digest)

    def all(self) -> list[JobRow]:
        with self._sessions() as session:
            return list(session.scalars(select(JobRow).order_by(JobRow.created_at)))

    def get(self, job_id: str) -> JobRow:
        with self._sessions() as session:
            row = session.get(JobRow, job_id) if job_id.isalnum() else None
        if row is None:
            raise MissingError(f"There is no job '{job_id}'. 'fedct server status' lists them.")
        return row

    def next_unfinished(self) -> JobRow | None:
        """A job that has begun comes first, even if paused: a site keeps the state of one job at a time."""
        begun = JobRow.round > 0
        in_line = select(JobRow).where(
            JobRow.state.in_(_UNDER_WAY) | ((JobRow.state == JobState.PAUSED.value) & begun)
        )
        with self._sessions() as session:
            return session.scalar(in_line.order_by(begun.desc(), JobRow.created_at).limit(1))

    def set_state(self, job_id: str, state: JobState, reason: str = "") -> None:
        """For the round loop, which never undoes what a person has ordered."""
        self._move(job_id, _UNDER_WAY, state, reason)

    def order(self, job_id: str, order: Order) -> None:
        if not self._move(self.get(job_id).id, *_ORDERS[order], ""):
            raise FedctError(f"Job {job_id} is {self.get(job_id).state}, so there is nothing to {order}.")

    def require_under_way(self, job_id: str) -> JobRow:
        if (row := self.get(job_id)).state in (JobState.PAUSED, JobState.CANCELLED):
            raise HaltedError
        return row

    def _move(self, job_id: str, allowed: Collection[str], state: JobState, reason: str) -> bool:
        finished_at = time.time() if state in _FINISHED else None
        rows = update(JobRow).filter_by(id=job_id).where(JobRow.state.in_(allowed)).returning(JobRow.id)
        with self._sessions.begin() as session:
            moved = session.scalar(rows.values(state=state.value, reason=reason, finished_at=finished_at))
            if moved and state not in (JobState.WAITING, JobState.RUNNING):
                record(
                    session, "resumed" if state is JobState.QUEUED else state.value, job=job_id, reason=reason
                )
        return bool(moved)

    def without_report(self) -> list[str]:
        """The completed jobs that lack one, the latest first."""
        lacking = select(JobRow.id).filter_by(state=JobState.COMPLETED.value, report=None)
        with self._sessions() as session:
            return list(session.scalars(lacking.order_by(JobRow.created_at.desc())))

    def record_report(self, job_id: str, verdict: Verdict) -> None:
        with self._sessions.begin() as session:
            session.execute(update(JobRow).filter_by(id=job_id).values(report=verdict.model_dump()))
            record(session, "reported", job=job_id, model_sha256=verdict.model_sha256, passed=verdict.passed)

    def set_masked(self, job_id: str, *, masked: bool) -> None:
        with self._sessions.begin() as session:
            session.execute(update(JobRow).filter_by(id=job_id).values(masked=masked))
            record(session, "secure aggregation", job=job_id, on=masked)

    def note_masking(self, job_id: str, number: int) -> None:
        with self._sessions.begin() as session:
            session.execute(update(JobRow).filter_by(id=job_id).values(masked_round=number))

    def participants(self, job_id: str) -> list[ParticipantRow]:
        with self._sessions() as session:
            return list(
                session.scalars(select(ParticipantRow).filter_by(job_id=job_id).order_by(ParticipantRow.site))
            )

    def record_answers(self, job_id: str, answers: Mapping[str, Profile | Absent]) -> None:
        with self._sessions.begin() as session:
            for site, answer in answers.items():
                row = session.merge(ParticipantRow(job_id=job_id, site=site))
                if answer.kind == "profile":
                    row.profile, row.absence = answer.model_dump(mode="json"), None
                else:
                    row.absence = answer.why.value

    def owed_models(self) -> list[ParticipantRow]:
        """Sites that helped to train a model, and were away when it was handed out."""
        with self._sessions() as session:
            owed = select(ParticipantRow).filter_by(contributed=True, has_model=False)
            return list(session.scalars(owed.join(JobRow).where(JobRow.state == JobState.COMPLETED.value)))

    def record_delivery(self, job_id: str, answers: Mapping[str, Kept]) -> None:
        with self._sessions.begin() as session:
            for site, kept in answers.items():
                row = session.get_one(ParticipantRow, (job_id, site))
                row.has_model = True
                row.comparison = kept.comparison.model_dump(mode="json") if kept.comparison else None

    def rounds(self, job_id: str) -> list[RoundRow]:
        with self._sessions() as session:
            return list(session.scalars(select(RoundRow).filter_by(job_id=job_id).order_by(RoundRow.number)))

    def commit_round(self, job_id: str, report: RoundReport) -> None:
        """Record a round, and the scores that came with it for the round before, in one transaction."""
        number, outcomes = report.number, report.outcomes
        summed = [site for site, outcome in outcomes.items() if outcome.kind == "trained" and not report.void]
        present = {site: outcome for site, outcome in outcomes.items() if outcome.kind != "absent"}
        with self._sessions.begin() as session:
            validations = {site: one.validation for site, one in present.items() if one.validation}
            _record_scores(session, job_id, number - 1, validations, is_last_round=False)
            session.add(
                RoundRow(
                    job_id=job_id,
                    number=number,
                    sites=len(summed),
                    started_at=report.started_at,
                    finished_at=time.time(),
                    masked=report.masked,
                    void=report.void,
                )
            )
            for site, outcome in outcomes.items():
                row = MetricRow(job_id=job_id, round=number, site=site, replied_s=report.replied_s.get(site))
                if outcome.kind == "trained":
                    row.loss, row.seconds = outcome.loss, outcome.seconds
                elif outcome.kind == "absent":
                    row.absence = outcome.why.value
                session.add(row)
            contributors = (
                update(ParticipantRow).filter_by(job_id=job_id).where(ParticipantRow.site.in_(present))
            )
            session.execute(contributors.values(contributed=True))
            session.execute(update(JobRow).filter_by(id=job_id).values(round=number))
            details = {"sites": summed, "masked": report.masked, "void": report.void}
            record(session, "round", job=job_id, round=number, **details, model_sha256=report.model_sha256)

    def get_validation_sites(self, job_id: str) -> dict[str, Reference]:
        with self._sessions() as session:
            return _get_validation_sites(session, job_id)

    def record_scores(self, job_id: str, number: int, validations: Mapping[str, Validation]) -> None:
        """Of the job's last round."""
        with self._sessions.begin() as session:
            _record_scores(session, job_id, number, validations, is_last_round=True)


def _record_scores(
    session: Session, job_id: str, number: int, validations: Mapping[str, Validation], *, is_last_round: bool
) -> None:
    rows = _get_metric_rows(session, job_id, number)
    for site, validation in validations.items():
        row = rows.get(site) or MetricRow(job_id=job_id, round=number, site=site)
        before, after = validation.input, validation.output
        row.psnr, row.ssim, row.rmse_hu = after.psnr, after.ssim, after.rmse_hu
        row.input_psnr, row.input_ssim, row.input_rmse_hu = before.psnr, before.ssim, before.rmse_hu
        session.add(row)
    job = session.get_one(JobRow, job_id)
    if number == 0 and not job.settings.get("start_from"):
        return  # the weights are still untrained
    gains_db = {
        site: validations[site].output.psnr - validations[site].input.psnr
        for site in _get_validation_sites(session, job_id)
        if site in validations
    }
    best_rows = {} if job.best_round is None else _get_metric_rows(session, job_id, job.best_round)
    best_gains_db = {
        site: row.psnr - row.input_psnr
        for site, row in best_rows.items()
        if row.psnr is not None and row.input_psnr is not None
    }
    if is_new_best_round(gains_db, best_gains_db, best_round=job.best_round, is_last_round=is_last_round):
        job.best_round = number


def _get_metric_rows(session: Session, job_id: str, round_number: int) -> dict[str, MetricRow]:
    rows = session.scalars(select(MetricRow).filter_by(job_id=job_id, round=round_number))
    return {row.site: row for row in rows}


def _get_validation_sites(session: Session, job_id: str) -> dict[str, Reference]:
    """Return the sites whose scores choose the best round, with their references."""
    rows = session.execute(select(ParticipantRow.site, ParticipantRow.profile).filter_by(job_id=job_id))
    return select_validation_sites(
        {site: profile["reference"] for site, profile in rows if profile and profile["validation"] != "none"}
    )
