"""Fixtures that run a test on SQLite and on PostgreSQL."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from benchmarks.ports import free_port
from ldct_server.workspace import Workspace
from tests.support.programs import require, running, wait_for


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    """The URL, without a database's name, of a server that the tests start themselves."""
    initdb = Path(
        require("initdb", "postgresql", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))
    )
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    port = free_port()
    url = f"postgresql://test@127.0.0.1:{port}"

    def accepts():
        try:
            psycopg.connect(f"{url}/postgres").close()
        except psycopg.OperationalError:
            return False
        return True

    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder}
        initialise = [initdb, "-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(initialise, check=True, capture_output=True, timeout=120, **options)
        command = [initdb.with_name("postgres"), "-D", "data", "-p", port, "-h", "127.0.0.1", "-k", "", "-F"]
        with running(command, tmp_path_factory.mktemp("postgres") / "log", **options) as process:
            wait_for(accepts)
            yield url
            process.send_signal(signal.SIGINT)


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/test.db"
    server, name = request.getfixturevalue("postgres"), f"test_{secrets.token_hex(4)}"
    with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{server}/{name}"


@pytest.fixture
def workspace(tmp_path, database_url):
    with Workspace(tmp_path, database_url) as workspace:
        yield workspace
