"""The schema. Every change here needs a migration; a test compares the two. Times are Unix seconds."""

import hashlib
import time
from enum import StrEnum
from typing import TYPE_CHECKING, Any, ClassVar

from sqlalchemy import JSON, Double, ForeignKey, Index
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

if TYPE_CHECKING:
    from ldct_protocol.schemas.job import Job

PRESENCE_TIMEOUT_S = 15.0


def secret_digest(secret: str) -> str:
    """What a `secret_sha256` column holds."""
    return hashlib.sha256(secret.encode()).hexdigest()


class JobState(StrEnum):
    QUEUED = "queued"
    WAITING = "waiting"
    RUNNING = "running"
    PAUSED = "paused"
    CANCELLED = "cancelled"
    COMPLETED = "completed"
    FAILED = "failed"


class Table(DeclarativeBase):
    type_annotation_map: ClassVar = {float: Double, dict[str, Any]: JSON(none_as_null=True)}


class SiteRow(Table):
    __tablename__ = "sites"
    name: Mapped[str] = mapped_column(primary_key=True)
    public_key_pem: Mapped[str | None] = mapped_column(unique=True)
    """None for a simulated site."""
    joined_at: Mapped[float] = mapped_column(default=time.time)
    seen_at: Mapped[float | None]
    connected: Mapped[bool] = mapped_column(default=False)

    @property
    def online(self) -> bool:
        """A coordinator that was killed cannot mark its sites offline, so presence also lapses."""
        return self.connected and time.time() - (self.seen_at or 0) < PRESENCE_TIMEOUT_S


class InvitationRow(Table):
    __tablename__ = "invitations"
    secret_sha256: Mapped[str] = mapped_column(primary_key=True)
    site: Mapped[str]
    expires_at: Mapped[float]
    used_at: Mapped[float | None]


class JobRow(Table):
    __tablename__ = "jobs"
    id: Mapped[str] = mapped_column(primary_key=True)
    settings: Mapped[dict[str, Any]]
    state: Mapped[str] = mapped_column(default=JobState.QUEUED.value)
    reason: Mapped[str] = mapped_column(default="")
    """Why it waits, or why it failed."""
    round: Mapped[int] = mapped_column(default=0)
    """The last committed round."""
    best_round: Mapped[int | None]
    """0 while no round has beaten the model that the job started from."""
    created_at: Mapped[float] = mapped_column(default=time.time)
    finished_at: Mapped[float | None]
    masked: Mapped[bool] = mapped_column(default=False)
    """Whether it uses secure aggregation."""
    masked_round: Mapped[int] = mapped_column(default=0)
    """The latest round for which masked updates were asked. It is never asked for again."""
    report: Mapped[dict[str, Any] | None]
    """The `Verdict` on its model."""

    @property
    def job(self) -> Job:
        from ldct_protocol.schemas.job import Job  # with numpy, which `status` must start without

        return Job.model_validate(self.settings)


class ParticipantRow(Table):
    __tablename__ = "participants"
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    site: Mapped[str] = mapped_column(primary_key=True)
    profile: Mapped[dict[str, Any] | None]
    absence: Mapped[str | None]
    contributed: Mapped[bool] = mapped_column(default=False)
    """Whether it has sent an update or a score, and so is owed the model."""
    has_model: Mapped[bool] = mapped_column(default=False)
    comparison: Mapped[dict[str, Any] | None]


class RoundRow(Table):
    __tablename__ = "rounds"
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    sites: Mapped[int]
    started_at: Mapped[float]
    finished_at: Mapped[float]
    masked: Mapped[bool] = mapped_column(default=False)
    void: Mapped[str | None]
    """Why it left the model as it was, if it did."""


class MetricRow(Table):
    """A site's training in a round, and its scores for the model that the round produced."""

    __tablename__ = "metrics"
    __table_args__ = (Index("metrics_by_absence", "job_id", "absence"),)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    round: Mapped[int] = mapped_column(primary_key=True)
    site: Mapped[str] = mapped_column(primary_key=True)
    absence: Mapped[str | None]
    loss: Mapped[float | None]
    seconds: Mapped[float | None]
    """Of training, by the site's clock."""
    replied_s: Mapped[float | None]
    """From the start of the round to the site's reply."""
    psnr: Mapped[float | None]
    ssim: Mapped[float | None]
    rmse_hu: Mapped[float | None]
    input_psnr: Mapped[float | None]
    input_ssim: Mapped[float | None]
    input_rmse_hu: Mapped[float | None]


class AuditRow(Table):
    __tablename__ = "audit"
    number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    line: Mapped[str]


class AuditHeadRow(Table):
    """There is one."""

    __tablename__ = "audit_head"
    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    entries: Mapped[int]
    sha256: Mapped[str]


class UserRow(Table):
    __tablename__ = "users"
    name: Mapped[str] = mapped_column(primary_key=True)
    role: Mapped[str]
    password_hash: Mapped[str]


class CredentialRow(Table):
    """An API token, or without a name a session."""

    __tablename__ = "credentials"
    secret_sha256: Mapped[str] = mapped_column(primary_key=True)
    token_name: Mapped[str | None] = mapped_column(unique=True)
    owner: Mapped[str | None] = mapped_column(ForeignKey("users.name", ondelete="CASCADE"))
    role: Mapped[str]
    expires_at: Mapped[float]
