"""The codes by which a site says why it takes no part, and what they mean."""

from enum import StrEnum


class Absence(StrEnum):
    """Why a site is not in a job or a round."""

    AWAITING_APPROVAL = "awaiting_approval"
    REJECTED = "rejected"
    POLICY = "policy"
    BUDGET = "budget"
    PAUSED = "paused"
    PREPARING = "preparing"
    NO_DATA = "no_data"
    NO_VGG = "no_vgg"
    PINNED = "pinned"
    EVALUATES_ONLY = "evaluates_only"
    INCOMPATIBLE = "incompatible"
    DIVERGED = "diverged"
    OUT_OF_MEMORY = "out_of_memory"
    DISK_FULL = "disk_full"
    FAILED = "failed"
    OFFLINE = "offline"
    LATE = "late"
    RESTING = "resting"
    INVALID_REPLY = "invalid_reply"
    OUTSIZED = "outsized"
    RESTARTED = "restarted"
    SUMMED = "summed"
    DISTRUST = "distrust"

    @property
    def explanation(self) -> str:
        return _EXPLANATIONS[self]


_EXPLANATIONS = {
    Absence.AWAITING_APPROVAL: "has not approved the job yet",
    Absence.REJECTED: "rejected the job",
    Absence.POLICY: "has a policy that rules the job out",
    Absence.PAUSED: "is paused, or outside its hours",
    Absence.BUDGET: "has too little privacy budget left",
    Absence.PREPARING: "is reading its data",
    Absence.NO_DATA: "has no data that this method can train on",
    Absence.NO_VGG: "lacks the VGG weights that 'fedct fetch-vgg' installs",
    Absence.PINNED: "is pinned to an objective that this method or its data does not allow",
    Absence.EVALUATES_ONLY: "now only evaluates",
    Absence.INCOMPATIBLE: "runs a FedCT version that cannot read this job",
    Absence.DIVERGED: "diverged, so the learning rate may be too high",
    Absence.OUT_OF_MEMORY: "ran out of memory",
    Absence.DISK_FULL: "has a full disk",
    Absence.FAILED: "failed, and its own log has the cause",
    Absence.OFFLINE: "is offline",
    Absence.LATE: "missed the deadline",
    Absence.RESTING: "sits out, after missing deadlines",
    Absence.INVALID_REPLY: "sent an invalid reply",
    Absence.OUTSIZED: "sent an update far larger than the others",
    Absence.RESTARTED: "restarted or withdrew during the masked sum",
    Absence.SUMMED: "has already sent an update for this round",
    Absence.DISTRUST: "refused the masked sum, and its own log says why",
}


def absence_in_words(code: str | None) -> str:
    """Of a stored code; empty for none."""
    return Absence(code).explanation if code else ""
