"""What a job does to hide each site's update, and each patient's part in it."""

import math
from typing import Literal

from pydantic import Field

from ldct_core.settings import JobSettings

_SPARE_SHARE = 0.1
_FEWEST_SPARE_ROUNDS = 3


class Privacy(JobSettings):
    """Differential privacy for each patient. It is on once epsilon is set."""

    epsilon: float = Field(ge=0.5, le=100)
    """What the whole job may spend at each site. Less is more private."""
    delta: float = Field(1e-5, ge=1e-12, le=1e-2)
    """Keep it well under one over the number of patients."""
    sample_rate: float = Field(0.1, ge=1e-4, le=1)
    """The chance that a patient takes part in a step."""

    @staticmethod
    def rounds_paid_for(rounds: int) -> int:
        """A repeated round spends again, so the noise is set for some more than the job has."""
        return rounds + max(_FEWEST_SPARE_ROUNDS, math.ceil(_SPARE_SHARE * rounds))


class Protection(JobSettings):
    secure_aggregation: Literal["auto", "on", "off"] = "auto"
    """With auto, a real federation uses it once three sites train."""
    privacy: Privacy | None = None


def masking_in_words(*, masked: bool) -> str:
    if masked:
        return "Secure aggregation is on: the coordinator sees only sums of three or more sites' updates."
    return "Secure aggregation is OFF: the coordinator sees each site's own update."


def privacy_in_words(privacy: Privacy | None) -> str:
    if privacy:
        return f"Differential privacy is on, for each patient: epsilon {privacy.epsilon:g}, delta {privacy.delta:g}."
    return "Differential privacy is off."
