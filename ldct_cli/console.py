"""Printing. Results go to standard output; progress, warnings and errors go to standard error."""

import json
import logging
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import typer

from ldct_core.progress import Progress, silent

_NAMED_FILES = 10


def new_app(summary: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"max_content_width": 110},
    )


def printable(text: object) -> str:
    """Tags and file names may hold escape sequences, which a terminal would obey."""
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in str(text)
    )


def local_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def say(text: object = "") -> None:
    print(printable(text), flush=True)


def complain(text: object) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def say_json(document: object) -> None:
    print(json.dumps(document, indent=1 if sys.stdout.isatty() else None))


def say_table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str = "") -> None:
    """Plain columns, never cut or wrapped, so that `grep` and `less -S` work."""
    cells = [["-" if cell in (None, "") else printable(cell) for cell in row] for row in rows]
    if not cells:
        say(empty)
        return
    widths = [max(map(len, column)) for column in zip(headings, *cells, strict=True)]
    for row in (headings, *cells):
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def skip_lines(skipped: Iterable[Sequence[str]]) -> list[str]:
    """Paths with reasons, where a reason that repeats names only its first files."""
    by_reason: dict[str, list[Sequence[str]]] = {}
    for one in skipped:
        by_reason.setdefault(one[1].partition(" /")[0], []).append(one)
    lines = []
    for alike in by_reason.values():
        lines += [f"Skipped {path}: {reason}" for path, reason in alike[:_NAMED_FILES]]
        if len(alike) > _NAMED_FILES:
            lines.append(f"... and {len(alike) - _NAMED_FILES} more like it.")
    return lines


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        record.msg, record.args = printable(record.getMessage()), None
        # Looked up each time, since a progress bar puts its own stream there.
        print(self.format(record), file=sys.stderr, flush=True)


def start_logging(*, daemon: bool) -> None:
    handler = _Handler()
    handler.setFormatter(
        logging.Formatter("%(asctime)s %(levelname)s %(message)s" if daemon else "%(message)s")
    )
    names = ("ldct_core", "ldct_client", "ldct_server", "ldct_protocol", "ldct_simulation", "uvicorn")
    handler.addFilter(lambda record: record.name.startswith(names))
    # On the root, or Opacus would put its own there when imported, and every library would speak.
    logging.getLogger().addHandler(handler)
    for name in names:
        logging.getLogger(name).setLevel(logging.INFO if daemon else logging.WARNING)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield silent
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, refresh_per_second=4
    ) as bar:
        task, current = bar.add_task("Starting", total=None), ""

        def update(stage: str, done: int, total: int) -> None:
            nonlocal current
            if stage != current:
                current = stage
                bar.reset(task, description=stage)
            bar.update(task, completed=done, total=total)

        yield update
