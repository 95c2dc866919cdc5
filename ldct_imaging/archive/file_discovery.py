"""List the files under a data folder."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from ldct_core.errors import FedctError
from ldct_imaging.dicom.frames import Skipped
from ldct_imaging.dicom.header import UNREADABLE, reason_for


def walk(root: Path) -> Iterator[tuple[str, os.stat_result] | Skipped]:
    """Every regular file with its status, in a stable order. Links are followed, each folder once."""
    if not root.exists():
        raise FedctError(f"{root} does not exist. Give a folder of DICOM files.")
    waiting = [str(root)]
    visited = set()
    while waiting:
        path = waiting.pop()
        try:
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode):
                yield path, status
            elif not stat.S_ISDIR(status.st_mode):
                yield Skipped(path, "not a regular file")
            elif (real := os.path.realpath(path)) in visited:
                yield Skipped(path, "a link to a folder that was already read")
            else:
                visited.add(real)
                with os.scandir(path) as entries:
                    waiting += sorted((entry.path for entry in entries), reverse=True)
        except OSError as error:
            yield Skipped(path, reason_for(error, UNREADABLE))
