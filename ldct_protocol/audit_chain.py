"""A hash-chained log. Each entry is one line of JSON that ends with the SHA-256 of all that comes before."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from ldct_core.errors import FedctError

_SEALED = re.compile(r'(\{.*), "sha256": "([0-9a-f]{64})"\}')


class Head(NamedTuple):
    """The end of a chain."""

    entries: int = 0
    sha256: str = "0" * 64


def seal(head: Head, event: str, details: Mapping[str, object]) -> tuple[str, Head]:
    """The next line, and the head after it."""
    at = datetime.now(UTC).isoformat(timespec="milliseconds")
    entry = {"format_version": 1, "number": head.entries + 1, "at": at, "event": event, **details}
    text = json.dumps(entry).removesuffix("}")
    after = _following(head, text)
    return f'{text}, "sha256": "{after.sha256}"}}', after


def head_after(line: str) -> Head | None:
    """None if the line is no entry."""
    try:
        entry = json.loads(line)
        return Head(int(entry["number"]), str(entry["sha256"]))
    except ValueError, KeyError, TypeError:
        return None


def verify(lines: Iterable[str], recorded: Head, noted: str | None = None) -> Head:
    """`recorded` is the head that is kept beside the log, and `noted` a hash that a person kept elsewhere."""
    head = Head()
    unseen = {recorded.sha256, *([noted.strip().lower()] if noted else [])} - {head.sha256}
    for line in lines:
        match = _SEALED.fullmatch(line)
        if not match or (after := _following(head, match[1])).sha256 != match[2]:
            raise FedctError(
                f"The audit log is broken at entry {head.entries + 1}: it was changed, added or removed."
            )
        head = after
        unseen.discard(head.sha256)
    if recorded.sha256 in unseen:
        raise FedctError(
            f"The audit log has {head.entries} entries, and not the {recorded.entries} that were written."
        )
    if unseen:
        raise FedctError(f"No entry has the hash {noted}. If the log once had it, the log was rewritten.")
    return head


def _following(head: Head, text: str) -> Head:
    return Head(head.entries + 1, hashlib.sha256((head.sha256 + text).encode()).hexdigest())
