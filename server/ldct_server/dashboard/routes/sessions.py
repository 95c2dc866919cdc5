"""Signing in and out."""

import threading
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import FileResponse, RedirectResponse
from pydantic import BaseModel, Field, SecretStr

from ldct_core.rate_limiter import RateLimit
from ldct_core.settings import Settings
from ldct_server.dashboard.auth_middleware import cookie_name, csrf_token, is_same
from ldct_server.store.accounts import SESSION_S, Accounts, Name

PAGES = Path(__file__).parents[1] / "pages"


class Login(Settings):
    name: Name
    password: SecretStr = Field(max_length=1024)


class Session(BaseModel):
    name: str
    role: str
    is_simulation: bool
    csrf_token: str
    """With a session's cookie, send it as X-CSRF-Token in every change."""


def sign_in_routes(accounts: Accounts, link: str | None) -> APIRouter:
    router = APIRouter(tags=["Signing in"])
    # Wrong guesses: from one address, from it at one name, and at one name from anywhere.
    limits = RateLimit(1 / 10, 20), RateLimit(1 / 60, 5), RateLimit(1 / 10, 50)
    hashing = threading.Semaphore(2)  # each takes 64 MB

    @router.get("/sign-in", include_in_schema=False)
    def sign_in_page(request: Request, key: str = "") -> Response:
        if not is_same(key, link):
            return FileResponse(PAGES / "sign-in.html")
        _set_cookie(request, response := RedirectResponse(".", 303), key)
        return response

    @router.post("/api/sign-in", status_code=204)
    def sign_in(login: Login, request: Request, response: Response) -> None:
        """Sets a session's cookie. Scripts use an API token instead."""
        name, address = login.name.lower(), request.client and request.client.host
        guesses = list(zip(limits, (address, (name, address), name), strict=True))
        if not all(limit.allows(key) for limit, key in guesses):
            raise HTTPException(429, "Too many attempts. Wait a minute.", {"Retry-After": "60"})
        with hashing:
            secret = accounts.sign_in(name, login.password)
        if secret is None:
            raise HTTPException(401, "The name or the password is wrong.")
        for limit, key in guesses:
            limit.give_back(key)
        _set_cookie(request, response, secret)

    @router.get("/api/session")
    async def session(request: Request) -> Session:
        """Who is calling."""
        caller = request.state.caller
        return Session(
            name=caller.name,
            role=caller.role,
            is_simulation=link is not None,
            csrf_token=csrf_token(request.state.secret),
        )

    @router.post("/api/sign-out", status_code=204)
    def sign_out(request: Request, response: Response) -> None:
        """Ends the session."""
        accounts.sign_out(request.state.secret)
        response.delete_cookie(cookie_name(request))

    return router


def _set_cookie(request: Request, response: Response, secret: str) -> None:
    secure = request.scope["scheme"] == "https"
    response.set_cookie(cookie_name(request), secret, SESSION_S, secure=secure, httponly=True, samesite="lax")
