"""The site's audit log: every message that left it, and what its people decided."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedRandom

from ldct_client.home import SiteHome
from ldct_core.atomic_files import write_file
from ldct_core.errors import FedctError
from ldct_protocol.audit_chain import Head, head_after, seal, verify

_LOCK_DEADLINE_S = 30
_LONGEST_ENTRY_BYTES = 65536


class AuditLog:
    """Several processes may write to it."""

    def __init__(self, home: SiteHome) -> None:
        self.path = home.audit_path
        self._head_path = self.path.with_suffix(".head")

    def record(self, event: str, **details: object) -> None:
        """It is on the disk on return."""
        with self._opened() as file:
            recorded, last = self._recorded_head(), _last_head(file)
            # The log is ahead after a crash between the two writes. If it is behind, the gap must stay in sight.
            line, head = seal(last if last and last.entries > recorded.entries else recorded, event, details)
            file.write(f"{line}\n".encode())
            file.flush()
            os.fsync(file.fileno())
            write_file(self._head_path, json.dumps(head).encode(), private=True)

    def lines(self) -> Iterator[str]:
        """The entries that are there now. It holds up no writer."""
        if self.path.exists():
            with self.path.open(encoding="latin-1", newline="\n") as file:
                yield from (line[:-1] for line in file if line.endswith("\n"))

    def verify(self, noted: str | None = None) -> Head:
        return verify(self.lines(), self._recorded_head(), noted)

    @contextmanager
    def _opened(self) -> Iterator[BufferedRandom]:
        from filelock import FileLock  # brings asyncio, which commands that only read can do without

        with (
            FileLock(self.path.with_suffix(".lock"), timeout=_LOCK_DEADLINE_S),
            open(self.path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file,
        ):
            yield file

    def _recorded_head(self) -> Head:
        try:
            return Head(*json.loads(self._head_path.read_bytes()))
        except FileNotFoundError:
            return Head()
        except ValueError, TypeError:
            raise FedctError(
                f"{self._head_path} is damaged. Move it away to go on from the log's end."
            ) from None


def _last_head(file: BufferedRandom) -> Head | None:
    """Drops a line that a crash or a full disk cut short. What it stood for never happened."""
    start = file.seek(max(file.seek(0, os.SEEK_END) - _LONGEST_ENTRY_BYTES, 0))
    whole, newline, torn = file.read().rpartition(b"\n")
    if torn:
        file.truncate(start + len(whole) + len(newline))
    return head_after(whole.rpartition(b"\n")[2].decode("latin-1"))
