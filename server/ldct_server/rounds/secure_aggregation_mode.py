"""Whether a job uses secure aggregation. Once it has begun with it, it never goes without."""

import logging
from collections.abc import Collection

from ldct_protocol.schemas.job import Role
from ldct_protocol.schemas.protection import masking_in_words
from ldct_protocol.secure_aggregation.messages import FEWEST_SITES
from ldct_server.store import Store
from ldct_server.store.tables import JobRow

log = logging.getLogger(__name__)


class Masking:
    """Only sites with keys can mask. Those of a simulation or a stock SuperLink have none."""

    def __init__(self, store: Store, row: JobRow) -> None:
        self._store, self._job_id, job = store, row.id, row.job
        self._setting, self.is_on = job.protection.secure_aggregation, row.masked
        if self._setting == "on" and not self.is_on:
            self._set(is_on=True)
        elif not row.round:
            # Sites approve before they say whether they train, so this is on the hope that all will.
            self.turn_on_for(
                [site for site in store.sites.public_keys() if not job.sites.get(site, Role()).evaluate_only]
            )

    def would_turn_on_for(self, training: Collection[str]) -> bool:
        wanted = self._setting == "auto" and not self.is_on and len(training) >= FEWEST_SITES
        return wanted and self._store.sites.public_keys().keys() >= set(training)

    def turn_on_for(self, training: Collection[str]) -> None:
        if self.would_turn_on_for(training):
            self._set(is_on=True)

    def turn_off(self) -> bool:
        """For a job that finds, before its first round, that fewer than three sites train."""
        row = self._store.jobs.get(self._job_id)
        if self._setting == "auto" and not (row.round or row.masked_round):
            self._set(is_on=False)
        return not self.is_on

    def _set(self, *, is_on: bool) -> None:
        self._store.jobs.set_masked(self._job_id, masked=is_on)
        self.is_on = is_on
        log.log(
            logging.INFO if is_on else logging.WARNING,
            "Job %s: %s",
            self._job_id,
            masking_in_words(masked=is_on),
        )
