"""The node's durable state: received instances, the model of each series, and the pinned models."""

import hashlib
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ldct_client.database import connected
from ldct_core.atomic_files import write_file
from ldct_core.deterministic import digest
from ldct_core.errors import FedctError

State = Literal["waiting", "sent", "skipped"]

SERIES_QUIET_S = 60.0
"""A series that arrives again after this long is a new request, for the model that is pinned by then."""

_SCHEMA = """
CREATE TABLE IF NOT EXISTS instances (
    name TEXT PRIMARY KEY, series_uid TEXT NOT NULL, bytes INTEGER NOT NULL, received_at REAL NOT NULL,
    state TEXT NOT NULL, reason TEXT NOT NULL, attempts INTEGER NOT NULL, retry_at REAL NOT NULL);
CREATE INDEX IF NOT EXISTS instances_by_series ON instances (series_uid, state);
CREATE INDEX IF NOT EXISTS instances_by_state ON instances (state, received_at);
CREATE TABLE IF NOT EXISTS series_models (series_uid TEXT PRIMARY KEY, sha256 TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS pins (position INTEGER PRIMARY KEY, sha256 TEXT NOT NULL, pinned_at REAL NOT NULL);
CREATE TABLE IF NOT EXISTS fetches (series_uid TEXT PRIMARY KEY, folder TEXT NOT NULL, until REAL NOT NULL)
"""
_MAX_RETRY_S = 600


class Instance(NamedTuple):
    name: str
    series_uid: str
    received_at: float


def safe_name(uid: str) -> str:
    """A UID is a caller's text, so it is never part of a path."""
    return digest(uid).hex()[:24]


class NodeQueue:
    """Safe to use from several threads and processes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(exist_ok=True)

    def path(self, name: str) -> Path:
        return self._folder / "inbox" / f"{name}.dcm"

    def model_path(self, sha256: str) -> Path:
        return self._folder / "models" / f"{sha256}.safetensors"

    def add(self, series_uid: str, sop_uid: str, content: bytes, *, limit_bytes: float) -> bool:
        """On disk for good on return, so that the sender may be told Success. False if the inbox is full."""
        name, now = safe_name(f"{series_uid}/{sop_uid}"), time.time()
        with self._transaction() as database:
            (used,) = database.execute(
                "SELECT total(bytes) FROM instances WHERE name != ?", [name]
            ).fetchone()
            if used + len(content) > limit_bytes:
                return False
            # Written under the lock, so that `expire` cannot take the file from under its new row.
            write_file(self.path(name), content, private=True)
            active = (
                "SELECT 1 FROM instances WHERE series_uid = ?1 AND (state = 'waiting' OR received_at > ?2)"
            )
            database.execute(
                f"DELETE FROM series_models WHERE series_uid = ?1 AND NOT EXISTS ({active})",
                [series_uid, now - SERIES_QUIET_S],
            )
            database.execute(
                "REPLACE INTO instances VALUES (?, ?, ?, ?, 'waiting', '', 0, 0)",
                [name, series_uid, len(content), now],
            )
        return True

    def record_skipped(self, series_uid: str, sop_uid: str, reason: str) -> None:
        """Record for `series` that an instance arrived and was not stored, and delete any earlier copy."""
        name = safe_name(f"{series_uid}/{sop_uid}")
        with self._transaction() as database:
            self.path(name).unlink(missing_ok=True)
            database.execute(
                "REPLACE INTO instances VALUES (?, ?, 0, ?, 'skipped', ?, 0, 0)",
                [name, series_uid, time.time(), reason],
            )

    def has_skipped(self, series_uid: str, reason: str, since: float) -> bool:
        """Return whether an instance of the series was received after the time `since` and skipped for `reason`."""
        with self._connected() as database:
            query = "SELECT 1 FROM instances WHERE series_uid = ? AND reason = ? AND received_at >= ?"
            return database.execute(query, [series_uid, reason, since]).fetchone() is not None

    def list_files(self) -> list[Path]:
        return list((self._folder / "inbox").glob("*.dcm"))

    def discard_instances(self, names: Iterable[str], reason: str) -> None:
        """Delete the files of the instances `names`. Those still waiting become skipped, with `reason`."""
        with self._transaction() as database:
            for name in names:
                self.path(name).unlink(missing_ok=True)
                database.execute(
                    "UPDATE instances SET bytes = 0, reason = ?, state = iif(state = 'sent', state, 'skipped')"
                    " WHERE name = ?",
                    [reason, name],
                )

    def due(self, limit: int) -> list[Instance]:
        with self._connected() as database:
            rows = database.execute(
                "SELECT name, series_uid, received_at FROM instances WHERE state = 'waiting' AND retry_at <= ?"
                " ORDER BY received_at LIMIT ?",
                [time.time(), limit],
            )
            return list(map(Instance._make, rows))

    def settle(self, instance: Instance, state: State, reason: str = "") -> None:
        """Ignore an instance that was received again or discarded meanwhile. Retries of a `waiting` one back off."""
        with self._transaction() as database:
            database.execute(
                "UPDATE instances SET state = ?, reason = ?, attempts = attempts + 1,"
                " retry_at = ? + min(1 << min(attempts, 20), ?) WHERE name = ? AND received_at = ?"
                " AND state = 'waiting'",
                [state, reason, time.time(), _MAX_RETRY_S, instance.name, instance.received_at],
            )

    def expire(self, retention_s: float, *, keep_waiting: bool) -> int:
        """Delete scans past their retention, and return how many of those were still waiting."""
        with self._transaction() as database:
            rows = database.execute(
                "DELETE FROM instances WHERE received_at < ? AND NOT (state = 'waiting' AND ?) RETURNING name, state",
                [time.time() - retention_s, keep_waiting],
            ).fetchall()
            for name, _ in rows:
                self.path(name).unlink(missing_ok=True)
            database.execute(
                "DELETE FROM series_models WHERE series_uid NOT IN (SELECT series_uid FROM instances)"
            )
            database.execute("DELETE FROM fetches WHERE until < ?", [time.time()])
        return sum(state == "waiting" for _, state in rows)

    def remove_orphans(self) -> None:
        """Delete files that a crash left without a row. Their senders were never told Success."""
        with self._transaction() as database:
            known = {self.path(name) for (name,) in database.execute("SELECT name FROM instances")}
            for path in set((self._folder / "inbox").glob("*")) - known:
                path.unlink()

    def series(self) -> list[dict[str, Any]]:
        with self._connected() as database:
            database.row_factory = sqlite3.Row
            rows = database.execute(
                "SELECT series_uid, max(received_at) AS received_at, sum(state = 'waiting') AS waiting,"
                " sum(state = 'sent') AS sent, sum(state = 'skipped') AS skipped, max(reason) AS reason,"
                " sha256 AS model FROM instances LEFT JOIN series_models USING (series_uid)"
                " GROUP BY series_uid ORDER BY 2"
            )
            return list(map(dict, rows))

    def pins(self) -> list[str]:
        """Oldest first; the last is in force."""
        with self._connected() as database:
            return [sha256 for (sha256,) in database.execute("SELECT sha256 FROM pins ORDER BY position")]

    def pin(self, model: bytes) -> str:
        """The route keeps its own copy, so nothing that happens to the original can change it."""
        sha256 = hashlib.sha256(model).hexdigest()
        write_file(self.model_path(sha256), model)
        if self.pins()[-1:] != [sha256]:
            with self._transaction() as database:
                database.execute("INSERT INTO pins (sha256, pinned_at) VALUES (?, ?)", [sha256, time.time()])
        return sha256

    def roll_back(self) -> str | None:
        """Undo the last pin, and return the model now in force."""
        with self._transaction() as database:
            if not database.execute(
                "DELETE FROM pins WHERE position = (SELECT max(position) FROM pins)"
            ).rowcount:
                raise FedctError("No model is pinned, so there is nothing to roll back.")
        return next(reversed(self.pins()), None)

    def model_for(self, series_uid: str, pinned: str) -> str:
        """A series keeps the model that it began with, so that the PACS never gets half of it from each of two."""
        with self._transaction() as database:
            database.execute("INSERT OR IGNORE INTO series_models VALUES (?, ?)", [series_uid, pinned])
            return str(
                database.execute(
                    "SELECT sha256 FROM series_models WHERE series_uid = ?", [series_uid]
                ).fetchone()[0]
            )

    def expect(self, series_uid: str, folder: Path, *, for_s: float) -> None:
        """Have this series stored in `folder` as it arrives, rather than routed."""
        with self._transaction() as database:
            database.execute(
                "REPLACE INTO fetches VALUES (?, ?, ?)", [series_uid, str(folder), time.time() + for_s]
            )

    def expected_in(self, series_uid: str) -> Path | None:
        with self._connected() as database:
            query = "SELECT folder FROM fetches WHERE series_uid = ? AND until > ?"
            row = database.execute(query, [series_uid, time.time()]).fetchone()
        return Path(row[0]) if row else None

    def _connected(self) -> AbstractContextManager[sqlite3.Connection]:
        return connected(self._folder / "queue.db", _SCHEMA, version=1)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._connected() as database:
            database.execute("BEGIN IMMEDIATE")
            yield database
