"""A job's metrics as CSV."""

import csv
import io
import re
from collections.abc import Iterator
from functools import cache
from itertools import islice

from pydantic_core import to_json

from ldct_server.store import Store
from ldct_server.store.history import FIGURES

_COLUMNS = ("site", "round", *FIGURES, "seconds", "replied_s", "absence")
_ROWS_AT_ONCE = 2000


def metrics_csv(store: Store, job_id: str) -> Iterator[str]:
    """In parts. It starts with the mark by which Excel knows UTF-8."""
    store.jobs.get(job_id)
    return _parts(store, job_id)


def _parts(store: Store, job_id: str) -> Iterator[str]:
    yield f"\N{BYTE ORDER MARK}{','.join(_COLUMNS)}\r\n"
    rows, as_text = store.history.metrics(job_id, _COLUMNS), cache(_as_text)
    while part := list(islice(rows, _ROWS_AT_ONCE)):
        # All but the name are numbers or codes, which JSON writes as CSV does, and five times as fast.
        rests = to_json([row[1:] for row in part]).decode().replace("null", "")[2:-2].split("],[")
        yield "".join([f"{as_text(row[0])},{rest}\r\n" for row, rest in zip(part, rests, strict=True)])


def _as_text(name: str) -> str:
    """A spreadsheet runs a cell that starts with a sign, and some split one at a semicolon or a tab."""
    harmless = re.sub(r"(^|[;\t\r\n])(?=\s*[-=+@\"])", r"\1'", name)
    csv.writer(cell := io.StringIO()).writerow([harmless])
    return cell.getvalue().removesuffix("\r\n")
