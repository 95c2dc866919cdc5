"""Several jobs, each as one line."""

from collections.abc import Sequence

from pydantic import BaseModel

from ldct_models.tasks import TASKS
from ldct_server.store import Store
from ldct_server.store.history import Measure
from ldct_server.views.job_detail import thinned_rounds


class Trend(BaseModel):
    job: str
    name: str
    reference: str | None
    """The most telling that any of its sites has. Scores against other references are left out of the mean."""
    window: str
    sites: int
    rounds: list[int]
    gains: list[float]
    """The output's score minus the input's, as the mean over those sites."""


def trends(store: Store, job_ids: Sequence[str], measure: Measure) -> list[Trend]:
    found = []
    for row in map(store.jobs.get, job_ids):
        validation_sites = store.jobs.get_validation_sites(row.id)
        gains = store.history.mean_gains(
            row.id, measure, validation_sites.keys(), thinned_rounds(row, len(validation_sites))
        )
        found.append(
            Trend(
                job=row.id,
                name=row.settings["name"],
                reference=next(iter(validation_sites.values()), None),
                window=TASKS[row.job.task].window_in_words,
                sites=len(validation_sites),
                rounds=list(gains),
                gains=list(gains.values()),
            )
        )
    return found
