"""The limits that a site sets on every job, whoever approves it."""

import re
from datetime import time
from typing import Annotated, Literal

from pydantic import Field, StringConstraints, field_validator

from ldct_core.settings import Settings
from ldct_models.methods import METHODS
from ldct_protocol.schemas.job import Job

_TIME = r"\s*([01]?\d|2[0-3]):([0-5]\d)\s*"
_HOURS = re.compile(rf"{_TIME}[-\N{{EN DASH}}]{_TIME}")

Fingerprint = Annotated[
    str, StringConstraints(strip_whitespace=True, to_lower=True, pattern=r"^[0-9a-fA-F]{32}$")
]


class Policy(Settings):
    methods: tuple[str, ...] | None = None
    max_steps: int | None = Field(None, ge=1)
    """In all: the rounds, the fine-tune, and any training alone."""
    min_patients: int = Field(1, ge=1)
    """The fewest patients that the site will train on."""
    hours: str | None = None
    """When a round may begin, in local time."""
    require: tuple[Literal["secure-aggregation", "differential-privacy"], ...] = ()
    peers: tuple[Fingerprint, ...] | None = None
    """The only keys that the site will mask with, as each site's 'fedct site check' shows its own."""
    epsilon: float = Field(10, gt=0)
    """What all jobs with differential privacy may spend between them."""
    delta: float = Field(1e-5, ge=1e-12, le=1e-2)

    @field_validator("methods")
    @classmethod
    def _are_installed(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if not set(names or ()) <= METHODS.keys():
            raise ValueError(f"no such method; choose from {', '.join(METHODS)}")
        return names

    @field_validator("hours")
    @classmethod
    def _is_a_span(cls, hours: str | None) -> str | None:
        if hours is not None and len(set(_span(hours))) < 2:
            raise ValueError("give two different times of day, such as '22:00-06:00'")
        return hours

    def objection_to(self, job: Job, *, masked: bool, trains: bool) -> str | None:
        if self.methods is not None and job.method not in self.methods:
            return f"the method {job.method} is not in policy.methods"
        if self.max_steps and job.steps_in_all > self.max_steps:
            return f"its {job.steps_in_all} steps are over policy.max_steps"
        if trains and not masked and (self.peers is not None or "secure-aggregation" in self.require):
            return "it has no secure aggregation, which the policy asks for"
        if not job.protection.privacy and "differential-privacy" in self.require:
            return "it has no differential privacy, which the policy asks for"
        return None

    def is_open_at(self, now: time) -> bool:
        if self.hours is None:
            return True
        start, end = _span(self.hours)
        return start <= now < end if start < end else not end <= now < start


def _span(hours: str) -> list[time]:
    match = _HOURS.fullmatch(hours)
    return [time(int(match[at]), int(match[at + 1])) for at in (1, 3)] if match else []
