"""What a coordinator asks and what a site answers.

A reply is a closed schema: numbers, codes from fixed lists, and the keys and signatures of a masked sum.
It has no field for a path, a UID, tag text or the text of an exception.
"""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, field_validator

from ldct_core.settings import Settings
from ldct_imaging.metrics.full_reference import Scores
from ldct_models.model_card import ModelCard
from ldct_protocol.schemas.exclusion_reason import Absence
from ldct_protocol.schemas.job import Job
from ldct_protocol.schemas.site_comparison import Comparison
from ldct_protocol.schemas.site_profile import PROTOCOL, SOFTWARE, Profile, Software
from ldct_protocol.secure_aggregation.messages import Dealt, Offer, Revealed, Signed, Step

JOB_ID_PATTERN = r"^[0-9a-f]{12}$"
MAX_LOSS = 1e30


class Action(StrEnum):
    """Flower message types."""

    PREPARE = "query.prepare"
    TRAIN = "train"
    """Score the weights that came, which are the previous round's result, then train from them."""
    MASK = "query.mask"
    """A step of the masked sum that follows the training."""
    SCORE = "evaluate"
    KEEP = "query.keep"
    """Take the finished model, personalise it and compare. Asked again for as long as a site is `Working`."""


class Instruction(Settings):
    protocol: int = PROTOCOL
    job_id: str = Field(pattern=JOB_ID_PATTERN)
    job: Job
    round: int = Field(0, ge=0)
    masked: bool = False
    """Whether the job uses secure aggregation."""
    step: Step | None = None
    card: ModelCard | None = None
    """Comes with the finished model. Its weights may be followed by those that the job started from."""

    @field_validator("protocol")
    @classmethod
    def _is_ours(cls, protocol: int) -> int:
        if protocol != PROTOCOL:
            raise ValueError(f"the coordinator speaks protocol {protocol}, and this site {PROTOCOL}")
        return protocol


class Absent(Settings):
    kind: Literal["absent"] = "absent"
    why: Absence
    software: Software | None = None
    """Where that is why."""

    @property
    def explanation(self) -> str:
        if self.software:
            return f"runs {self.software}, which cannot read this job from {SOFTWARE}"
        return self.why.explanation


class Validation(Settings):
    input: Scores
    output: Scores


class Scored(Settings):
    kind: Literal["scored"] = "scored"
    validation: Validation | None


class Trained(Settings):
    """Travels with an `offer`, or with the compressed update: the trained weights minus those that came."""

    kind: Literal["trained"] = "trained"
    validation: Validation | None
    loss: float | None = Field(ge=-MAX_LOSS, le=MAX_LOSS)
    """Withheld under differential privacy, as are the scores and the time."""
    seconds: float | None = Field(ge=0)
    offer: Offer | None = None


class Kept(Settings):
    kind: Literal["kept"] = "kept"
    comparison: Comparison | None = None


class Working(Settings):
    kind: Literal["working"] = "working"
    done: int = Field(ge=0, le=10**8)
    total: int = Field(ge=1, le=10**8)


Reply = Absent | Profile | Scored | Trained | Kept | Working | Dealt | Signed | Revealed
REPLY: TypeAdapter[Reply] = TypeAdapter(Annotated[Reply, Field(discriminator="kind")])
