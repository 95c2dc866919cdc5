"""SQL is the truth: sites, jobs, rounds and metrics, on SQLite or PostgreSQL."""

from functools import cached_property
from typing import TYPE_CHECKING, Self

from sqlalchemy import URL
from sqlalchemy.orm import sessionmaker

from ldct_server.store.audit import Audit
from ldct_server.store.engine import open_engine
from ldct_server.store.history import History
from ldct_server.store.jobs import Jobs
from ldct_server.store.sites import Sites

if TYPE_CHECKING:
    from ldct_server.store.accounts import Accounts


class Store:
    def __init__(self, url: str | URL) -> None:
        """Connect, and bring the schema up to date."""
        self.engine = open_engine(url)
        sessions = self._sessions = sessionmaker(self.engine, expire_on_commit=False)
        self.sites = Sites(sessions)
        self.jobs = Jobs(sessions)
        self.audit = Audit(sessions)
        self.history = History(sessions)

    @cached_property
    def accounts(self) -> Accounts:
        from ldct_server.store.accounts import Accounts  # with Argon2, which `status` must start without

        return Accounts(self._sessions)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.engine.dispose()
