"""Who is calling, and what they may do. It stands before every route, so a new one is closed from the start."""

import hashlib
import re
import secrets
from collections.abc import Collection, Mapping

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, RedirectResponse
from sqlalchemy.exc import OperationalError
from starlette.types import ASGIApp, Receive, Scope, Send

from ldct_server.store.accounts import Accounts, Caller
from ldct_server.store.audit_actor import ACTOR

CSRF_HEADER = "X-CSRF-Token"
MAX_BODY_BYTES = 2**20

_OPEN = {"/sign-in", "/api/sign-in", "/health"}
_FOR_ADMINS = ("/api/users", "/api/tokens")


def cookie_name(request: Request) -> str:
    """Browsers share cookies between the ports of a host, and two dashboards may run on one."""
    return f"fedct_{request.scope['server'][1]}"


def csrf_token(secret: str) -> str:
    return hashlib.sha256(f"csrf {secret}".encode()).hexdigest()


def is_same(given: str, secret: str | None) -> bool:
    return secret is not None and secrets.compare_digest(given.encode(errors="replace"), secret.encode())


class Access:
    def __init__(
        self, app: ASGIApp, accounts: Accounts, link: str | None, hosts: Collection[str] | None
    ) -> None:
        """`link` is a secret that makes a viewer while this process runs. `hosts` are the names it answers to."""
        self._hosts = hosts and {host.lower() for host in hosts}
        self._app, self._accounts, self._link = app, accounts, link

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (await self._refusal(Request(scope)) or self._app)(scope, receive, send)

    async def _refusal(self, request: Request) -> Response | None:
        path, headers, reads = request.scope["path"], request.headers, request.method in ("GET", "HEAD")
        if (
            self._hosts
            and re.sub(r":\d+$", "", headers.get("host", "")).strip("[]").lower() not in self._hosts
        ):
            return problem(400, "The dashboard does not answer to that host name.")
        if not reads and (refusal := _refusal_of_change(headers)):
            return refusal
        if path in _OPEN or path.startswith("/static/"):
            return None
        scheme, _, token = headers.get("authorization", "").partition(" ")
        by_token = scheme.lower() == "bearer"
        secret = token.strip() if by_token else request.cookies.get(cookie_name(request), "")
        try:
            caller = await self._caller(secret)
        except OperationalError:
            return problem(503, "The database does not answer.")
        if caller is None:
            if path == "/":
                return RedirectResponse("sign-in", 303)
            return problem(401, "Sign in, or give an API token.", {"WWW-Authenticate": "Bearer"})
        if not (reads or by_token or is_same(headers.get(CSRF_HEADER, ""), csrf_token(secret))):
            return problem(403, f"With a session, a change needs the {CSRF_HEADER} header from /api/session.")
        if caller.role != "admin" and (
            path.startswith(_FOR_ADMINS) or not (reads or path == "/api/sign-out")
        ):
            return problem(403, "Only an admin may do that.")
        request.state.caller, request.state.secret = caller, secret
        ACTOR.set(caller.name)
        return None

    async def _caller(self, secret: str) -> Caller | None:
        if is_same(secret, self._link):
            return Caller(name="guest", role="viewer")
        return await run_in_threadpool(self._accounts.caller, secret) if secret else None


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    return JSONResponse({"detail": detail}, status, headers)


def _refusal_of_change(headers: Mapping[str, str]) -> Response | None:
    length = headers.get("content-length", "0")
    if "transfer-encoding" in headers or not length.isdecimal():
        return problem(411, "Give a Content-Length.")
    if int(length) > MAX_BODY_BYTES:
        return problem(413, f"The limit for a request is {MAX_BODY_BYTES} bytes.")
    if headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        return problem(403, "Another site's page may change nothing here.")
    return None
