"""`audit show` and `audit verify`, which the coordinator and a site both have."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ldct_cli.console import new_app, say, say_json
from ldct_cli.options import Json, ServerHomePath, SiteHomePath

if TYPE_CHECKING:
    from ldct_protocol.audit_chain import Head

Noted = Annotated[
    str | None,
    Option("--has", metavar="SHA256", help="A hash from an earlier check, which must still be there."),
]

server_app = new_app("The log of who did what, and of every round.")
site_app = new_app("The log of every message that left this site, and of its decisions.")


@server_app.command("show")
def show_server(home: ServerHomePath) -> None:
    """Print the log, as a line of JSON for each entry."""
    from ldct_server.home import ServerHome

    with ServerHome(home).workspace() as workspace:
        _show(workspace.store.audit.lines())


@server_app.command("verify")
def verify_server(home: ServerHomePath, noted: Noted = None, as_json: Json = False) -> None:
    """Check that no entry was changed, added or removed."""
    from ldct_server.home import ServerHome

    with ServerHome(home).workspace() as workspace:
        _report(workspace.store.audit.verify(noted), as_json)


@site_app.command("show")
def show_site(home: SiteHomePath) -> None:
    """Print the log, as a line of JSON for each entry."""
    from ldct_client.governance.audit_log import AuditLog
    from ldct_client.home import SiteHome

    _show(AuditLog(SiteHome(home)).lines())


@site_app.command("verify")
def verify_site(home: SiteHomePath, noted: Noted = None, as_json: Json = False) -> None:
    """Check that no entry was changed, added or removed."""
    from ldct_client.governance.audit_log import AuditLog
    from ldct_client.home import SiteHome

    _report(AuditLog(SiteHome(home)).verify(noted), as_json)


def _show(lines: Iterable[str]) -> None:
    for line in lines:
        say(line)


def _report(head: Head, as_json: bool) -> None:
    if as_json:
        say_json(head._asdict())
    else:
        say(f"All {head.entries} entries are whole. Keep the last hash elsewhere, for --has: {head.sha256}")
