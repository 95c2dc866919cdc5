"""`fedct server user` and `fedct server token`: who may use the dashboard and its API."""

import getpass
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ldct_cli.console import complain, local_time, new_app, say, say_json, say_table
from ldct_cli.options import Json, ServerHomePath
from ldct_core.errors import FedctError

if TYPE_CHECKING:
    from ldct_server.store.accounts import Accounts

Name = Annotated[str, Argument(help="Letters, digits and . _ @ -")]
Role = Annotated[str, Option(metavar="admin|viewer", help="A viewer can change nothing.")]

user_app = new_app("Who can sign in to the dashboard.")
token_app = new_app("API tokens, for scripts and Prometheus.")


@contextmanager
def _accounts(home: Path) -> Iterator[Accounts]:
    from ldct_server.home import ServerHome

    with ServerHome(home).workspace() as workspace:
        yield workspace.store.accounts


@user_app.command("add")
def add_user(
    name: Name,
    home: ServerHomePath,
    role: Role = "viewer",
    replace: Annotated[bool, Option("--replace", help="Set a new password and role for a user.")] = False,
) -> None:
    """Add a user. The password is asked for, or read from standard input."""
    from ldct_server.store.accounts import NewUser

    with _accounts(home) as accounts:
        values = {"name": name, "role": role, "password": _password(), "replace": replace}
        accounts.add_user(NewUser.checked(values, source="The user"))
    say(f"{name.lower()} can now sign in, as {'an' if role == 'admin' else 'a'} {role}.")


def _password() -> str:
    if not sys.stdin.isatty():
        return sys.stdin.readline().rstrip("\r\n")
    if (password := getpass.getpass("Password, of 12 characters or more: ")) != getpass.getpass("Again: "):
        raise FedctError("The two passwords differ.")
    return password


@user_app.command("list")
def list_users(home: ServerHomePath, as_json: Json = False) -> None:
    """List the users."""
    with _accounts(home) as accounts:
        users = accounts.users()
    if as_json:
        say_json([user.model_dump() for user in users])
    else:
        say_table(["User", "Role"], ([user.name, user.role] for user in users), empty="No users yet.")


@user_app.command("remove")
def remove_user(name: Name, home: ServerHomePath) -> None:
    """Remove a user, with their sessions and the tokens that they made."""
    with _accounts(home) as accounts:
        accounts.remove_user(name)
    say(f"Removed {name}.")


@token_app.command("add")
def add_token(
    name: Name,
    home: ServerHomePath,
    role: Role = "viewer",
    days: Annotated[int, Option(help="How long it lasts.")] = 90,
) -> None:
    """Print a new token."""
    from ldct_server.store.accounts import NewToken

    with _accounts(home) as accounts:
        secret = accounts.add_token(
            NewToken.checked({"name": name, "role": role, "days": days}, source="The token")
        )
    complain("It is shown this once. Send it as the header 'Authorization: Bearer TOKEN'.")
    say(secret)


@token_app.command("list")
def list_tokens(home: ServerHomePath, as_json: Json = False) -> None:
    """List the tokens, without their secrets."""
    with _accounts(home) as accounts:
        tokens = accounts.tokens()
    if as_json:
        say_json([token.model_dump() for token in tokens])
    else:
        rows = ([one.name, one.role, one.owner, local_time(one.expires_at)] for one in tokens)
        say_table(["Token", "Role", "Made by", "Expires"], rows, empty="No tokens yet.")


@token_app.command("remove")
def remove_token(name: Name, home: ServerHomePath) -> None:
    """End a token."""
    with _accounts(home) as accounts:
        accounts.remove_token(name)
    say(f"Removed {name}.")
