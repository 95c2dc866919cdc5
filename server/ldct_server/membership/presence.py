"""Keep SQL told which sites are online, for the commands and pages that read it."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.exc import SQLAlchemyError

from ldct_core.periodic_task import repeating
from ldct_protocol.flower import Grid
from ldct_protocol.flower.base_grid import online_sites
from ldct_server.store import Store
from ldct_server.store.tables import PRESENCE_TIMEOUT_S

log = logging.getLogger(__name__)

_CHECK_S = 0.25


@contextmanager
def recording_presence(grid: Grid, store: Store) -> Iterator[None]:
    recorded: set[str] | None = None
    recorded_at = 0.0

    def record() -> None:
        nonlocal recorded, recorded_at
        online = set(online_sites(grid))
        if online != recorded or time.monotonic() - recorded_at > PRESENCE_TIMEOUT_S / 3:
            recorded, recorded_at = online, time.monotonic()
            try:
                store.sites.record_presence(online)
            except SQLAlchemyError as error:
                log.warning("The database did not take the list of online sites (%s).", type(error).__name__)

    try:
        with repeating(record, _CHECK_S):
            yield
    finally:
        store.sites.record_presence(())
