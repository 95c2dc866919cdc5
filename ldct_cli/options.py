"""Options that several commands share."""

import getpass
import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
ServerHomePath = Annotated[
    Path, Option("--home", envvar="FEDCT_SERVER_HOME", help="The coordinator's folder.")
]
SiteHomePath = Annotated[Path, Option("--home", envvar="FEDCT_SITE_HOME", help="The site's folder.")]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model file.")]
NewModelPath = Annotated[Path, Argument(metavar="MODEL", help="The model file to write.")]
JobId = Annotated[str, Argument(metavar="JOB", help="A job's id.")]
DashboardPort = Annotated[int, Option(min=0, max=65535, help="The dashboard's port; 0 takes a free one.")]

JobFile = Annotated[
    Path | None, Argument(metavar="[JOB.toml]", help="The job's settings. Options override them.")
]
Method = Annotated[str | None, Option(help="'auto', or a name from 'fedct methods'.")]
Rounds = Annotated[int | None, Option(help="How many rounds to train.")]
LocalSteps = Annotated[int | None, Option(help="Steps at each site in each round.")]
Seed = Annotated[int | None, Option(help="The same seed gives the same model.")]
StartFrom = Annotated[
    Path | None, Option(metavar="MODEL", help="Begin with this model rather than from nothing.")
]
Compare = Annotated[
    bool,
    Option("--compare", help="Also train at each site alone, to see what joining gained it. Takes longer."),
]
SettingsFile = Annotated[
    Path | None,
    Option(
        "--settings",
        metavar="FILE",
        help="A site's settings, for its dual-energy series and, except in denoise, its rules.",
    ),
]


def person_at_the_terminal() -> str:
    """For an audit log."""
    try:
        return f"{os.environ.get('SUDO_USER') or getpass.getuser()} (command line)"
    except OSError:  # a container's user may have no name
        return "command line"
