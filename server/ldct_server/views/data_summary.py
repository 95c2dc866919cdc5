"""What a site trains on, with its counts made rough."""

from pydantic import BaseModel

from ldct_protocol.schemas.site_profile import Profile

_SUPPRESSED_BELOW = 10


class Holding(BaseModel):
    objective: str
    slices: str


def holdings(profile: Profile | None) -> list[Holding]:
    if profile is None:
        return []
    if profile.withheld:
        return [Holding(objective="withheld", slices="")]
    held = [Holding(objective=name, slices=roughly(count)) for name, count in profile.objectives.items()]
    return held or [Holding(objective="evaluation only", slices="")]


def roughly(count: int) -> str:
    """To one figure, rounded down. A small count says too much of a few patients."""
    if count < _SUPPRESSED_BELOW:
        return f"under {_SUPPRESSED_BELOW}"
    unit = 10 ** (len(str(count)) - 1)
    return f"{count // unit * unit:,}+"
