"""A coordinator's home as one file, and back. The file holds SQLite, whichever database the home uses."""

import json
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sqlalchemy import Connection, delete, insert, select
from sqlalchemy.orm import Session

from ldct_core.atomic_files import new_private_folder, replacing, require_new
from ldct_core.errors import FedctError
from ldct_core.settings import require_format, write_toml
from ldct_server.home import SETTINGS_FILE, ServerHome
from ldct_server.store import Store
from ldct_server.store.tables import AuditHeadRow, JobRow, Table
from ldct_server.workspace import DATABASE_FILE, Workspace

_MANIFEST = "backup.json"
_KEYS = ("authority.pem", "authority.key")
_OWN_CERTIFICATE = "own-dashboard.pem"
_ATTEMPTS = 20
_ROWS_AT_ONCE = 5000


def back_up(home: ServerHome, target: Path) -> None:
    """Safe while a job runs. The file holds the authority's key, so only its owner may read it."""
    require_new(target)
    with home.workspace() as workspace:
        workspace.store.audit.record("backed up")
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                _write(home, workspace, target)
                return
            except FileNotFoundError:  # a running job has replaced a checkpoint
                if not attempts_left:
                    raise


def restore(source: Path, folder: Path, database_url: str | None = None) -> ServerHome:
    """Into a new home. Sites need not enrol again, so long as the host's name and port stay."""
    try:
        with zipfile.ZipFile(source) as archive:
            require_format(json.loads(archive.read(_MANIFEST)), 1, source=source)
            with new_private_folder(folder):
                for name in set(archive.namelist()) - {_MANIFEST}:
                    Path(archive.extract(name, folder)).chmod(0o600)
                if database_url:
                    _move_database(folder, database_url)
                home = ServerHome(folder)
                with home.workspace() as workspace:
                    workspace.store.audit.record("restored")
                return home
    except (zipfile.BadZipFile, KeyError, json.JSONDecodeError) as error:
        raise FedctError(f"{source} is not a whole FedCT backup: {error}.") from None


def _write(home: ServerHome, workspace: Workspace, target: Path) -> None:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=home.folder)))
        source = stack.enter_context(_snapshot(workspace.store))
        # Links, and at once, since a running job removes each checkpoint after the next.
        for row in sorted(Session(source).scalars(select(JobRow)), key=lambda row: bool(row.finished_at)):
            reports = workspace.job_folder(row.id).glob("report.*") if row.report else ()
            for path in (*workspace.files_of(row, workspace.kept_rounds(row)), *reports):
                link = scratch / path.relative_to(workspace.folder)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.hardlink_to(path)
        with Workspace(scratch) as copy:
            _copy_tables(source, copy.store)
        settings = home.settings.model_dump(mode="json", exclude_none=True, exclude={"database_url"})
        if (own := home.settings.dashboard_certificate) and not own.is_absolute():
            shutil.copy(home.folder / own, scratch / _OWN_CERTIFICATE)
            settings["dashboard_certificate"] = _OWN_CERTIFICATE
        write_toml(scratch / SETTINGS_FILE, settings)
        archive = stack.enter_context(
            zipfile.ZipFile(stack.enter_context(replacing(target, private=True)), "w")
        )
        archive.writestr(_MANIFEST, json.dumps({"format_version": 1}))
        for name in _KEYS:
            archive.write(home.folder / name, name)
        for path in sorted(filter(Path.is_file, scratch.rglob("*"))):
            archive.write(path, path.relative_to(scratch))


def _move_database(folder: Path, database_url: str) -> None:
    with Workspace(folder) as own, Store(database_url) as target, _snapshot(own.store) as source:
        if target.jobs.all() or target.sites.all() or next(target.audit.lines(), None):
            raise FedctError(f"The database {target.engine.url} is in use. Give an empty one.")
        _copy_tables(source, target)
    (folder / DATABASE_FILE).unlink()
    write_toml(folder / SETTINGS_FILE, {"database_url": database_url})


@contextmanager
def _snapshot(store: Store) -> Iterator[Connection]:
    """Every query sees the database as the first one did."""
    with store.engine.connect() as connection:
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("BEGIN")
        else:
            connection.execution_options(isolation_level="REPEATABLE READ")
        yield connection


def _copy_tables(source: Connection, target: Store) -> None:
    with target.engine.begin() as connection:
        connection.execute(delete(AuditHeadRow))
        for table in Table.metadata.sorted_tables:
            rows = source.execute(select(table).execution_options(yield_per=_ROWS_AT_ONCE))
            for part in rows.mappings().partitions():
                connection.execute(insert(table), list(map(dict, part)))
