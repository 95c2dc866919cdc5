"""Shut out a site that has been revoked. Another process does that in SQL, so the coordinator keeps watch."""

import logging
from contextlib import AbstractContextManager, suppress

from sqlalchemy.exc import SQLAlchemyError

from ldct_core.periodic_task import repeating
from ldct_protocol.flower.fleet_grid import FleetGrid
from ldct_server.store import Store

log = logging.getLogger(__name__)

_CHECK_S = 0.5


def expelling_revoked_sites(grid: FleetGrid, store: Store) -> AbstractContextManager[None]:
    def expel() -> None:
        # Read first, since a site is admitted only once SQL has it.
        admitted = grid.admitted()
        with suppress(SQLAlchemyError):  # the main loop meets the same fault, and reports it
            for name in admitted - {site.name for site in store.sites.all()}:
                grid.expel(name)
                log.warning("The site %s is revoked.", name)

    return repeating(expel, _CHECK_S)
