"""Divide the cores between the site daemons on one machine. Each with all of them is three times as slow."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import torch
from filelock import FileLock, Timeout


@contextmanager
def sharing_cores() -> Iterator[Callable[[], None]]:
    """Yields a function that gives the calling thread its share. Each daemon of this user holds one lock."""
    if "OMP_NUM_THREADS" in os.environ:
        yield lambda: None
        return
    user = (
        os.getuid() if os.name == "posix" else ""
    )  # elsewhere each user has a temporary folder of their own
    folder, cores = Path(tempfile.gettempdir(), f"fedct-daemons-{user}"), torch.get_num_threads()
    folder.mkdir(0o700, exist_ok=True)
    own = next(lock for number in count() if _take(lock := FileLock(folder / str(number))))

    def take_share() -> None:
        daemons = 0
        with suppress(OSError):  # the system may have cleared its temporary folder
            for lock in map(FileLock, folder.iterdir()):
                daemons += not _take(lock)
                lock.release()
        torch.set_num_threads(max(1, cores // max(daemons, 1)))

    try:
        yield take_share
    finally:
        own.release()


def _take(lock: FileLock) -> bool:
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return False
    return True
