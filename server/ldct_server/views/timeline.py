"""Where the time of each round went."""

from pydantic import BaseModel

from ldct_protocol.schemas.exclusion_reason import Absence, absence_in_words
from ldct_server.store import Store

PAGE_ROUNDS = 40


class SiteTime(BaseModel):
    site: str
    training_s: float
    transfer_s: float
    """The rest of the time until its reply came: the network, and any wait for a core."""
    busy_s: float
    """In place of those two, where the site did not say how long it trained."""
    waiting_s: float
    """From then to the end of the round: for the slowest site, and for the sum."""
    absence: str


class RoundTime(BaseModel):
    number: int
    started_at: float
    seconds: float
    void: str | None
    straggler: str | None = None
    """The site that held the round longest."""
    sites: list[SiteTime] = []


def timeline(store: Store, job_id: str, until: int | None = None) -> list[RoundTime]:
    """A page of rounds that ends with `until`, or with the latest."""
    last = store.jobs.get(job_id).round
    rounds = {
        row.number: RoundTime(
            number=row.number,
            started_at=row.started_at,
            seconds=row.finished_at - row.started_at,
            void=row.void,
        )
        for row in store.history.rounds(job_id, min(until or last, last), PAGE_ROUNDS)
    }
    columns = ("round", "site", "seconds", "replied_s", "absence")
    for number, site, training_s, replied_s, absence in store.history.metrics(job_id, columns, rounds.keys()):
        whole_s = rounds[number].seconds
        until_s = min(whole_s if absence == Absence.LATE else replied_s or training_s or 0, whole_s)
        rounds[number].sites.append(
            SiteTime(
                site=site,
                training_s=min(training_s or 0, until_s),
                transfer_s=0 if training_s is None else max(until_s - training_s, 0),
                busy_s=until_s if training_s is None else 0,
                waiting_s=whole_s - until_s if until_s else 0,
                absence=absence_in_words(absence),
            )
        )
    for one in rounds.values():
        slowest = max(
            one.sites, key=lambda site: site.training_s + site.transfer_s + site.busy_s, default=None
        )
        one.straggler = slowest.site if slowest else None
    return list(rounds.values())
