"""The small SQLite files in a site's home, each with its format version."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ldct_core.errors import FedctError
from ldct_core.settings import require_format

_BUSY_DEADLINE_S = 60


@contextmanager
def connected(path: Path, schema: str, *, version: int) -> Iterator[sqlite3.Connection]:
    """One transaction, unless the block commits sooner. `schema` must be safe to run twice."""
    try:
        with closing(sqlite3.connect(path, timeout=_BUSY_DEADLINE_S)) as connection:
            (found,) = connection.execute("PRAGMA user_version").fetchone()
            require_format({"format_version": found}, version, source=path)
            connection.execute("PRAGMA secure_delete = ON")  # deleted rows name patients
            if not found:
                connection.executescript(
                    f"BEGIN IMMEDIATE; {schema}; PRAGMA user_version = {version}; COMMIT"
                )
            with connection:
                yield connection
    except sqlite3.DatabaseError as error:
        raise FedctError(f"{path} cannot be used: {error}.") from error
