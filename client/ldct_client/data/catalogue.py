"""A site's persistent catalogue. A rescan opens only the files that are new or changed."""

import json
import os
import sqlite3
import time
import zlib
from collections import defaultdict
from typing import Any, NamedTuple

from ldct_client.data.patient_splits import Split, extend_splits
from ldct_client.database import connected
from ldct_client.home import SiteHome
from ldct_client.settings import SiteSettings
from ldct_core import __version__
from ldct_core.progress import Progress, silent
from ldct_imaging.archive.file_discovery import walk
from ldct_imaging.archive.scan import Archive, frames_in, organise
from ldct_imaging.dicom.frames import Acquisition, Frame, Skipped
from ldct_imaging.dicom.header import UNREADABLE, stamp_of

# Headers and verdicts can be had again from the files, so each release trusts only its own. Splits cannot.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS headers (folder BLOB PRIMARY KEY, software TEXT NOT NULL, files TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS verdicts (digest TEXT PRIMARY KEY, software TEXT NOT NULL, fault TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS splits (patient BLOB PRIMARY KEY, split TEXT NOT NULL)
"""
_SOFTWARE = f"{__version__} {zlib.crc32(repr((Frame._fields, Acquisition._fields)).encode())}"
_SAVE_EVERY_S = 2.0

_Known = dict[str, tuple[str, list[Frame] | Skipped]]
"""By path: the file's stamp, and what its header said."""


class Catalogue(NamedTuple):
    archive: Archive
    splits: dict[str, Split]


class _StoredPixelResults:
    """`PixelResults` in the table `verdicts`. New ones are saved at intervals, so an interrupted scan keeps them."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._stored: dict[str, str] = dict(
            connection.execute("SELECT digest, fault FROM verdicts WHERE software = ?", [_SOFTWARE])
        )
        self._unused_keys = {key for (key,) in connection.execute("SELECT digest FROM verdicts")}
        self._unsaved_rows: list[tuple[str, str, str]] = []
        self._saved_at = time.monotonic()

    def get(self, key: str, /) -> str | None:
        self._unused_keys.discard(key)
        return self._stored.get(key)

    def __setitem__(self, key: str, result: str, /) -> None:
        self._stored[key] = result
        self._unsaved_rows.append((key, _SOFTWARE, result))
        if time.monotonic() - self._saved_at > _SAVE_EVERY_S:
            self.save()

    def save(self) -> None:
        with self._connection:
            self._connection.executemany("REPLACE INTO verdicts VALUES (?, ?, ?)", self._unsaved_rows)
        self._unsaved_rows.clear()
        self._saved_at = time.monotonic()

    def delete_unused(self) -> None:
        """Delete the results that this scan did not ask for, whose files have changed or gone."""
        with self._connection:
            self._connection.executemany(
                "DELETE FROM verdicts WHERE digest = ?", [(key,) for key in self._unused_keys]
            )


def update_catalogue(
    home: SiteHome, settings: SiteSettings, *, pixels: bool = False, progress: Progress = silent
) -> Catalogue:
    """Bring the catalogue up to date with the data folder. An interrupted pass keeps what it had read."""
    stamps: dict[str, dict[str, str]] = defaultdict(dict)
    skipped = []
    for entry in walk(settings.data):
        if isinstance(entry, Skipped):
            skipped.append(entry)
        else:
            stamps[entry[0].rpartition(os.sep)[0]][entry[0]] = stamp_of(entry[1])

    with connected(home.catalogue_path, _SCHEMA, version=1) as connection:
        frames = _read_changes(connection, stamps, skipped, progress)
        pixel_results = _StoredPixelResults(connection)
        try:
            archive = organise(
                settings.data, frames, skipped, settings, pixel_results, pixels=pixels, progress=progress
            )
        finally:
            pixel_results.save()
        pixel_results.delete_unused()

        connection.execute("BEGIN IMMEDIATE")  # two processes must not both deal a new patient a split
        known = {os.fsdecode(patient): split for patient, split in connection.execute("SELECT * FROM splits")}
        splits = extend_splits(archive, known)
        connection.executemany(
            "REPLACE INTO splits VALUES (?, ?)",
            [(os.fsencode(patient), split) for patient, split in splits.items() - known.items()],
        )
    return Catalogue(archive, splits)


def _read_changes(
    connection: sqlite3.Connection,
    stamps: dict[str, dict[str, str]],
    skipped: list[Skipped],
    progress: Progress,
) -> list[Frame]:
    frames: list[Frame] = []
    unsaved: list[tuple[bytes, str, str]] = []
    done, total, saved_at = 0, sum(map(len, stamps.values())), time.monotonic()

    def save() -> None:
        with connection:
            connection.executemany("REPLACE INTO headers VALUES (?, ?, ?)", unsaved)
        unsaved.clear()

    for folder, files in stamps.items():
        row = connection.execute(
            "SELECT files FROM headers WHERE folder = ? AND software = ?", [os.fsencode(folder), _SOFTWARE]
        ).fetchone()
        known = _decode(folder, row[0]) if row else {}
        current: _Known = {}
        for path, stamp in files.items():
            entry = known.get(path)
            if entry is None or entry[0] != stamp:
                entry = stamp, frames_in(path)
                progress("Reading headers", done + len(current) + 1, total)
            if isinstance(entry[1], Skipped):
                skipped.append(entry[1])
                if entry[1].reason.startswith(UNREADABLE):
                    continue  # permissions and mounts change without touching the stamp
            else:
                frames += entry[1]
            current[path] = entry
        done += len(files)
        if current != known:
            unsaved.append((os.fsencode(folder), _SOFTWARE, _encode(current)))
        if time.monotonic() - saved_at > _SAVE_EVERY_S:
            save()
            saved_at = time.monotonic()
    gone = [
        row for row in connection.execute("SELECT folder FROM headers") if os.fsdecode(row[0]) not in stamps
    ]
    connection.executemany("DELETE FROM headers WHERE folder = ?", gone)
    save()
    return frames


def _encode(known: _Known) -> str:
    acquisitions: dict[Acquisition, int] = {}
    files = [
        (
            os.path.basename(path),
            stamp,
            found.reason
            if isinstance(found, Skipped)
            else [
                (*frame[2:-1], acquisitions.setdefault(frame.acquisition, len(acquisitions)))
                for frame in found
            ],
        )
        for path, (stamp, found) in known.items()
    ]
    return json.dumps([list(acquisitions), files], separators=(",", ":"))


def _decode(folder: str, text: str) -> _Known:
    listed, files = json.loads(text)
    acquisitions = [Acquisition._make(map(_frozen, values)) for values in listed]
    known: _Known = {}
    for name, stamp, found in files:
        path = f"{folder}{os.sep}{name}"
        if isinstance(found, str):
            known[path] = stamp, Skipped(path, found)
        else:
            frames = [
                Frame._make((path, stamp, number, uid, tuple(position), *plain, acquisitions[index]))
                for number, uid, position, *plain, index in found
            ]
            known[path] = stamp, frames
    return known


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value
