"""Every job and every site, and what needs a person."""

import shutil
import time
from typing import Literal

from pydantic import BaseModel

from ldct_core.disk_space import LEAST_FREE_BYTES
from ldct_protocol.schemas.exclusion_reason import Absence, absence_in_words
from ldct_protocol.schemas.site_profile import Profile
from ldct_server.store import Store
from ldct_server.store.tables import JobRow, JobState, ParticipantRow
from ldct_server.views.data_summary import Holding, holdings
from ldct_server.workspace import Workspace

_PACE_ROUNDS = 20
_RECENT_S = 7 * 86400
_LOW_DISK_BYTES = 10**9
_NAMED_SITES = 5


class JobSummary(BaseModel):
    id: str
    name: str
    method: str
    state: str
    reason: str
    round: int
    rounds: int
    best_round: int | None
    created_at: float
    finished_at: float | None
    secure_aggregation: bool
    passed: bool | None
    """Whether its model passed its report; None until there is a verdict."""
    seconds_left: float | None = None
    """Until the last round ends, at the pace of the latest ones."""

    @property
    def kept_round(self) -> int:
        return self.round if self.best_round is None else self.best_round


class SiteSummary(BaseModel):
    """All but the first three are from the newest job that it joined."""

    name: str
    online: bool
    seen_at: float | None
    device: str | None
    version: str | None
    data: list[Holding]
    approval: str
    """Its answer to the job that is under way, if there is one."""


class OpenInvitation(BaseModel):
    site: str
    expires_at: float


class Concern(BaseModel):
    level: Literal["warning", "error"]
    text: str
    job: str | None = None


class Status(BaseModel):
    jobs: list[JobSummary]
    sites: list[SiteSummary]
    invitations: list[OpenInvitation]
    concerns: list[Concern]


def status(workspace: Workspace) -> Status:
    store, free_bytes = workspace.store, shutil.disk_usage(workspace.folder).free
    jobs, first = [summarise(store, row) for row in store.jobs.all()], store.jobs.next_unfinished()
    for job in jobs:
        if first and job.state == JobState.QUEUED and job.id != first.id:
            job.reason = f"job {first.id} comes first, and is {first.state}"
        if first and job.id == first.id and job.state != JobState.PAUSED and free_bytes < LEAST_FREE_BYTES:
            # The coordinator may have no room left even to write this down.
            job.state, job.reason, job.seconds_left = (
                JobState.WAITING.value,
                "the coordinator's disk is full",
                None,
            )
    participants = store.jobs.participants(first.id) if first else []
    answers = {row.site: _approval(row) for row in participants}
    profiles = {site: Profile.model_validate(one) for site, one in store.history.latest_profiles().items()}
    enrolled = store.sites.all()
    sites = [
        SiteSummary(
            name=row.name,
            online=row.online,
            seen_at=row.seen_at,
            device=(profile := profiles.get(row.name)) and profile.device,
            version=".".join(map(str, profile.software.version)) if profile and profile.software else None,
            data=holdings(profile),
            approval=answers.get(row.name, "has not been asked yet" if first else ""),
        )
        for row in enrolled
    ]
    invitations = [
        OpenInvitation(site=row.site, expires_at=row.expires_at) for row in store.sites.invitations()
    ]
    lists = {
        "Left out of the running job": [
            f"{row.site} {_approval(row)}"
            for row in participants
            if first
            and first.state == JobState.RUNNING
            and row.absence not in (None, Absence.OFFLINE, Absence.PREPARING)
        ],
        "Offline": [row.name for row in enrolled if row.public_key_pem and not row.online],
        "Invitation expired unused": [one.site for one in invitations if one.expires_at < time.time()],
    }
    concerns = _job_concerns(jobs) + _other_concerns(lists, free_bytes)
    return Status(jobs=jobs, sites=sites, invitations=invitations, concerns=concerns)


def summarise(store: Store, row: JobRow) -> JobSummary:
    rounds = row.settings["rounds"]
    latest = store.history.rounds(row.id, row.round, _PACE_ROUNDS) if row.state == JobState.RUNNING else []
    pace_s = sum(one.finished_at - one.started_at for one in latest) / len(latest) if latest else None
    return JobSummary(
        id=row.id,
        name=row.settings["name"],
        method=row.settings["method"],
        state=row.state,
        reason=row.reason,
        round=row.round,
        rounds=rounds,
        best_round=row.best_round,
        created_at=row.created_at,
        finished_at=row.finished_at,
        secure_aggregation=row.masked,
        passed=row.report and row.report["passed"],
        seconds_left=pace_s and pace_s * (rounds - row.round),
    )


def _approval(row: ParticipantRow) -> str:
    return absence_in_words(row.absence) or "approved"


def _job_concerns(jobs: list[JobSummary]) -> list[Concern]:
    """A failure is a concern for a week, or until a later job completes."""
    mended_at = max((job.finished_at or 0 for job in jobs if job.state == JobState.COMPLETED), default=0)
    concerns = []
    for job in reversed(jobs):
        name = f"The job '{job.name}'" if job.name else f"Job {job.id}"
        if job.state == JobState.FAILED and (job.finished_at or 0) > max(mended_at, time.time() - _RECENT_S):
            concerns.append(Concern(level="error", text=f"{name} failed. {job.reason}", job=job.id))
        elif job.state == JobState.WAITING:
            concerns.append(Concern(level="warning", text=f"{name} is waiting: {job.reason}.", job=job.id))
        elif job.state == JobState.PAUSED:
            holds = ", and no other job runs until it is resumed or cancelled" if job.round else ""
            concerns.append(Concern(level="warning", text=f"{name} is paused{holds}.", job=job.id))
    return concerns


def _other_concerns(lists: dict[str, list[str]], free_bytes: int) -> list[Concern]:
    concerns = []
    for heading, names in lists.items():
        if names:
            rest = f" and {len(names) - _NAMED_SITES} more" if len(names) > _NAMED_SITES else ""
            concerns.append(
                Concern(level="warning", text=f"{heading}: {'; '.join(names[:_NAMED_SITES])}{rest}.")
            )
    if free_bytes < _LOW_DISK_BYTES:
        concerns.append(
            Concern(level="error", text=f"The coordinator's disk has only {free_bytes / 1e6:.0f} MB free.")
        )
    return concerns
