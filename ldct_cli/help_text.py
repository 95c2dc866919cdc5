"""Work around two defects in the help text of Typer 0.20, the latest version that Flower allows."""

from typing import Any

import typer.core
import typer.main


class _DocumentedArgument(typer.core.TyperArgument):
    """Click 8.5 gave arguments a `help` of its own, whose default overwrites Typer's."""

    def __init__(self, *, help: str | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.help = help


def patch_help_text() -> None:
    typer.main.TyperArgument = _DocumentedArgument  # type: ignore[attr-defined]
    # Wherever Rich is installed, Typer escapes "[required]" for it, even in plain help.
    typer.core.HAS_RICH = False
