from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest

from benchmarks.ports import free_port
from ldct_server.dashboard.app import serving_dashboard
from ldct_server.home import ServerHome, ServerSettings
from ldct_server.store.accounts import NewToken


@pytest.fixture
def serve(tmp_path):
    with ExitStack() as stack:

        def serve(**settings):
            values = ServerSettings(host="localhost", port=1, dashboard_port=free_port(), **settings)
            home = ServerHome.create(tmp_path / f"home-{values.dashboard_port}", values)
            workspace = stack.enter_context(home.workspace())
            url, accounts = stack.enter_context(serving_dashboard(workspace, home)), workspace.store.accounts

            def client(role=None):
                token = role and accounts.add_token(NewToken(name=role, role=role))
                headers = {"Authorization": f"Bearer {token}"} if role else {}
                return stack.enter_context(httpx.Client(base_url=url, headers=headers, timeout=60))

            roles = {"admin": client("admin"), "viewer": client("viewer"), "stranger": client()}
            return SimpleNamespace(home=home, workspace=workspace, store=workspace.store, url=url, **roles)

        yield serve


@pytest.fixture
def dashboard(serve):
    return serve()
