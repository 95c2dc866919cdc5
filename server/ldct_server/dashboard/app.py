"""The dashboard as one application. Its pages are static, and do everything through the REST API."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel
from sqlalchemy.exc import OperationalError
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ldct_core import __version__
from ldct_core.errors import FedctError, MissingError
from ldct_models.viewer import ASSETS
from ldct_server.asgi_server import serving
from ldct_server.dashboard.auth_middleware import Access, problem
from ldct_server.dashboard.response_cache import RecentAnswers
from ldct_server.dashboard.routes.accounts import account_routes
from ldct_server.dashboard.routes.jobs import job_routes
from ldct_server.dashboard.routes.monitoring import monitoring_routes
from ldct_server.dashboard.routes.sessions import PAGES, sign_in_routes
from ldct_server.dashboard.routes.sites import site_routes
from ldct_server.home import ServerHome
from ldct_server.workspace import Workspace

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'self'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}
_MOST_PROBLEMS = 50


class Problem(BaseModel):
    detail: str
    fields: dict[str, str] = {}
    """What is wrong with each setting, by its dotted path."""


def build_dashboard(workspace: Workspace, home: ServerHome | None, link: str | None) -> ASGIApp:
    app = FastAPI(
        title="FedCT",
        version=__version__,
        description="Research software, not a medical device.",
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={"4XX": {"model": Problem}},
    )
    recent, accounts = RecentAnswers(), workspace.store.accounts
    # This only tells OpenAPI of the token. `Access` checks it.
    routes = APIRouter(dependencies=[Depends(HTTPBearer(auto_error=False))])
    routes.include_router(site_routes(workspace, home, recent))
    routes.include_router(job_routes(workspace, recent))
    routes.include_router(account_routes(accounts))
    routes.include_router(sign_in_routes(accounts, link))
    routes.include_router(monitoring_routes(workspace))
    app.include_router(routes)
    app.add_api_route("/", lambda: FileResponse(PAGES / "index.html"), include_in_schema=False)
    app.mount("/static/viewer", StaticFiles(directory=ASSETS))
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for kind in (FedctError, OperationalError, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    # Without TLS, any web page could guess at passwords by pointing a name of its own at 127.0.0.1.
    hosts = {
        "127.0.0.1",
        "localhost",
        *([home.settings.host, str(home.settings.dashboard_address)] if home else []),
    }
    has_tls = home and home.settings.dashboard_has_tls
    app.add_middleware(Access, accounts=accounts, link=link, hosts=None if has_tls else hosts)
    return _with_headers(app)


@contextmanager
def serving_dashboard(workspace: Workspace, home: ServerHome) -> Iterator[str]:
    """A coordinator's. Yields its URL."""
    settings = home.settings
    identity = home.dashboard_identity if settings.dashboard_has_tls else None
    app = build_dashboard(workspace, home, None)
    with serving(app, str(settings.dashboard_address), settings.dashboard_port, identity=identity):
        yield settings.dashboard_url


@contextmanager
def serving_run(workspace: Workspace, port: int) -> Iterator[str]:
    """A simulation's, on loopback. Yields the link that signs a viewer in. Port 0 takes any free one."""
    link = secrets.token_urlsafe(24)
    with serving(build_dashboard(workspace, None, link), "127.0.0.1", port) as bound_port:
        yield f"http://127.0.0.1:{bound_port}/sign-in?key={link}"


def _explain(_request: Request, error: Exception) -> Response:
    """FastAPI's own answer repeats the input, which may be a password."""
    if isinstance(error, RequestValidationError):
        fields = {
            ".".join(map(str, one["loc"][1:])): one["msg"].removeprefix("Value error, ")
            for one in error.errors()[:_MOST_PROBLEMS]
        }
        detail = "; ".join(f"{path}: {fault}" if path else fault for path, fault in fields.items())
        return Response(json.dumps({"detail": detail, "fields": fields}), 422, media_type="application/json")
    if isinstance(error, OperationalError):
        return problem(503, "The database does not answer.")
    return problem(404 if isinstance(error, MissingError) else 409, str(error))


def _with_headers(app: ASGIApp) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                keeping = "no-cache" if scope["path"].startswith("/static/") else "no-store"
                headers = MutableHeaders(scope=message)
                for name, value in (_HEADERS | {"Cache-Control": keeping}).items():
                    headers.setdefault(name, value)
            await send(message)

        await app(scope, receive, send_with_headers)

    return guarded
