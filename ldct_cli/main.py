"""The entry point."""

import gc
import io
import os
import sys
import warnings

import typer

from ldct_cli.commands import (
    accounts,
    audit,
    compare,
    dicom_node,
    images,
    report,
    scan,
    server,
    simulation,
    site,
)
from ldct_cli.console import complain, new_app
from ldct_cli.help_text import patch_help_text
from ldct_cli.memory import keep_freed_memory
from ldct_cli.signals import interrupt_on_signals
from ldct_core import __version__
from ldct_core.errors import FedctError

app = new_app("Train low-dose CT denoisers across hospitals. Research software, not a medical device.")
app.add_typer(simulation.app)
app.add_typer(scan.app)
app.add_typer(images.app)
app.add_typer(compare.app)
app.add_typer(report.app)
app.add_typer(server.app, name="server")
app.add_typer(site.app, name="site")
site.app.add_typer(dicom_node.app)
site.app.add_typer(audit.site_app, name="audit")
server.app.add_typer(accounts.user_app, name="user")
server.app.add_typer(accounts.token_app, name="token")
server.app.add_typer(audit.server_app, name="audit")


@app.callback(invoke_without_command=True)
def _options(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version:
        print(f"fedct {__version__}")
        raise typer.Exit


def main() -> None:
    keep_freed_memory()
    interrupt_on_signals()
    patch_help_text()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name must not fail a command in an ASCII locale
    # Idle OpenMP threads spin by default, which starves other sites or jobs on the same machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # pydantic would search every installed package for plugins, and show them all that it validates.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # pydicom warns of every irregular value. What matters to the result is reported by file instead.
    warnings.filterwarnings("ignore", module="pydicom")
    try:
        app()
    except (FedctError, OSError) as error:
        if os.environ.get("FEDCT_TRACEBACK"):
            raise
        if isinstance(error, OSError) and error.filename:
            complain(f"Error: {error.filename}: {error.strerror}.")
        else:
            complain(f"Error: {error}")
        sys.exit(1)
    finally:
        gc.freeze()  # or the interpreter would walk every object as it ends
