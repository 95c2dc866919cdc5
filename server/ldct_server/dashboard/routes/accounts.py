"""Users and API tokens."""

from typing import Annotated

from fastapi import APIRouter, Path, Request
from pydantic import BaseModel

from ldct_core.errors import FedctError
from ldct_server.store.accounts import NAME_PATTERN, Accounts, NewToken, NewUser, Token, User

NameInPath = Annotated[str, Path(pattern=NAME_PATTERN)]


class Secret(BaseModel):
    token: str
    """Shown this once."""


def account_routes(accounts: Accounts) -> APIRouter:
    router = APIRouter(prefix="/api", tags=["Access"])

    @router.get("/users")
    def list_users() -> list[User]:
        """Everyone who can sign in."""
        return accounts.users()

    @router.post("/users", status_code=204)
    def add_user(user: NewUser) -> None:
        """Adds a user, or replaces one's password and role."""
        accounts.add_user(user)

    @router.delete("/users/{name}", status_code=204)
    def remove_user(name: NameInPath, request: Request) -> None:
        """Removes a user, with their sessions and tokens."""
        if name.lower() == request.state.caller.user:
            raise FedctError("You cannot remove yourself.")
        accounts.remove_user(name)

    @router.get("/tokens")
    def list_tokens() -> list[Token]:
        """Every API token, without its secret."""
        return accounts.tokens()

    @router.post("/tokens", status_code=201)
    def add_token(token: NewToken, request: Request) -> Secret:
        """Makes an API token."""
        return Secret(token=accounts.add_token(token, request.state.caller.user))

    @router.delete("/tokens/{name}", status_code=204)
    def remove_token(name: NameInPath) -> None:
        """Ends an API token."""
        accounts.remove_token(name)

    return router
