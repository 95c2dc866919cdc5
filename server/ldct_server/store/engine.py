"""Open a database and migrate it."""

import sqlite3
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError

from ldct_core.errors import FedctError

SCHEMA_REVISION = "0005"
MIGRATIONS = Path(__file__).with_name("migrations")

_DEADLINE_S = 30


def open_engine(location: str | URL) -> Engine:
    try:
        url = make_url(location)
    except ArgumentError, ValueError:
        raise FedctError(
            "The database URL is malformed. Write postgresql://USER:PASSWORD@HOST/NAME."
        ) from None
    engine = _create(url)
    try:
        with engine.begin() as connection:
            _migrate(connection)
    except DBAPIError as error:
        engine.dispose()
        raise FedctError(
            f"The database {url} cannot be opened: {' '.join(str(error.orig).split())}"
        ) from None
    return engine


def _create(url: URL) -> Engine:
    if url.get_backend_name() == "sqlite":
        engine = create_engine(url, connect_args={"timeout": _DEADLINE_S})
        event.listen(engine, "connect", _configure_sqlite)
        return engine
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise FedctError(f"The database {url} is neither SQLite nor PostgreSQL.")
    try:
        return create_engine(
            url.set(drivername="postgresql+psycopg"), pool_pre_ping=True, connect_args={"connect_timeout": 10}
        )
    except ImportError:
        raise FedctError(
            "PostgreSQL needs an extra: run pip install '.[postgres]' in FedCT's source."
        ) from None


def _configure_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.execute("PRAGMA journal_mode = WAL")  # readers never hold up a round
    connection.execute("PRAGMA foreign_keys = ON")


def _migrate(connection: Connection) -> None:
    versioned = inspect(connection).has_table("alembic_version")
    revision = connection.scalar(text("SELECT version_num FROM alembic_version")) if versioned else None
    if revision == SCHEMA_REVISION:
        return
    if revision and revision > SCHEMA_REVISION:
        raise FedctError(f"The database has schema {revision}, newer than {SCHEMA_REVISION}. Upgrade FedCT.")
    # Imported here because it would slow every command, and is needed once an upgrade.
    from alembic import command
    from alembic.config import Config

    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")  # the driver opens no transaction for schema changes
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")
