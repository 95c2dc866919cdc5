"""Reading a job's rounds, in queries whose cost does not grow with its length unless all of it is asked for."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, Literal

from sqlalchemy import Executable, func, select
from sqlalchemy.orm import Session, sessionmaker

from ldct_server.store.tables import JobRow, MetricRow, ParticipantRow, RoundRow

Measure = Literal["psnr", "ssim", "rmse_hu"]

FIGURES = ("loss", "psnr", "ssim", "rmse_hu", "input_psnr", "input_ssim", "input_rmse_hu")

_ROUNDS_AT_ONCE = 50


class History:
    def __init__(self, sessions: sessionmaker[Session]) -> None:
        self._sessions = sessions

    def metrics(
        self, job_id: str, columns: Sequence[str], rounds: Collection[int] | None = None
    ) -> Iterator[Sequence[Any]]:
        """In order of round and site. No transaction stays open between parts, so a slow reader blocks nothing."""
        query = select(*(getattr(MetricRow, name) for name in columns)).where(MetricRow.job_id == job_id)
        query = query.order_by(MetricRow.round, MetricRow.site)
        if rounds is not None:
            yield from self._rows(query.where(MetricRow.round.in_(rounds)))
            return
        ((last,),) = self._rows(select(func.max(MetricRow.round)).where(MetricRow.job_id == job_id))
        for first in range(0, (last or 0) + 1, _ROUNDS_AT_ONCE):
            yield from self._rows(query.where(MetricRow.round.between(first, first + _ROUNDS_AT_ONCE - 1)))

    def rounds(self, job_id: str, until: int, count: int) -> list[RoundRow]:
        with self._sessions() as session:
            rows = (
                select(RoundRow)
                .filter_by(job_id=job_id)
                .where(RoundRow.number.between(until - count + 1, until))
            )
            return list(session.scalars(rows.order_by(RoundRow.number)))

    def void_rounds(self, job_id: str) -> Sequence[Sequence[Any]]:
        """Each reason, with how many rounds it cost and the last of them."""
        query = select(RoundRow.void, func.count(), func.max(RoundRow.number))
        return self._rows(
            query.where(RoundRow.job_id == job_id, RoundRow.void.is_not(None)).group_by(RoundRow.void)
        )

    def has_trained(self, job_id: str) -> bool:
        """Whether any round has changed the model."""
        return bool(self._rows(select(RoundRow.number).filter_by(job_id=job_id, void=None).limit(1)))

    def bare_rounds(self, job_id: str) -> int:
        """How many had no secure aggregation."""
        return int(self._rows(select(func.count()).where(RoundRow.job_id == job_id, ~RoundRow.masked))[0][0])

    def absences(self, job_id: str) -> Sequence[Sequence[Any]]:
        """Each site and reason, with how many rounds it missed for it and the last of them."""
        query = select(MetricRow.site, MetricRow.absence, func.count(), func.max(MetricRow.round))
        query = query.where(MetricRow.job_id == job_id, MetricRow.absence > "")
        return self._rows(query.group_by(MetricRow.site, MetricRow.absence))

    def mean_gains(
        self, job_id: str, measure: Measure, sites: Collection[str], rounds: Collection[int]
    ) -> dict[int, float]:
        gain = getattr(MetricRow, measure) - getattr(MetricRow, f"input_{measure}")
        query = select(MetricRow.round, func.avg(gain)).where(
            MetricRow.job_id == job_id, MetricRow.round.in_(rounds)
        )
        # As a condition on the column itself, SQLite would look up every pair of a round and a site.
        query = query.where(func.coalesce(MetricRow.site, "").in_(sites)).group_by(MetricRow.round)
        return {
            number: mean for number, mean in self._rows(query.order_by(MetricRow.round)) if mean is not None
        }

    def latest_profiles(self) -> dict[str, dict[str, Any]]:
        """What each site said of itself in the newest job that it joined."""
        joined = select(ParticipantRow.site, func.max(JobRow.created_at).label("at")).join(JobRow)
        newest = joined.where(ParticipantRow.profile.is_not(None)).group_by(ParticipantRow.site).subquery()
        query = select(ParticipantRow.site, ParticipantRow.profile).join(JobRow)
        query = query.join(
            newest, (newest.c.site == ParticipantRow.site) & (newest.c.at == JobRow.created_at)
        )
        return {site: profile for site, profile in self._rows(query) if profile}

    def _rows(self, query: Executable) -> Sequence[Sequence[Any]]:
        with self._sessions() as session:
            return session.connection().execute(query).all()
