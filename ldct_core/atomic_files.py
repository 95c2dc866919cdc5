"""Files and folders that appear whole or not at all, and have one writer."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ldct_core.errors import FedctError

PARTIAL_SUFFIX = ".fedct-partial"

_LOCK_TIMEOUT_S = 60


def write_file(path: Path, content: bytes, *, private: bool = False, durable: bool = True) -> None:
    """Replace `path`. A `durable` file is on the disk on return, so it also outlives a power cut."""
    with replacing(path, private=private, durable=durable) as file:
        file.write(content)


@contextmanager
def replacing(path: Path, *, private: bool = False, durable: bool = True) -> Iterator[BinaryIO]:
    """As `write_file`, for content that comes in parts."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = _partial_beside(path)
    try:
        mode = 0o600 if private else 0o666
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if durable and os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def require_outside(out: Path, data: Path) -> None:
    if out.resolve().is_relative_to(data.resolve()):
        raise FedctError(f"{out} lies in {data}, and a data folder is only ever read. Choose another --out.")


def require_new(file: Path) -> None:
    if file.exists():
        raise FedctError(f"{file} already exists. Choose another name.")


def require_vacant(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise FedctError(f"{folder} already exists and is not an empty folder. Choose a new folder.")


@contextmanager
def new_private_folder(folder: Path) -> Iterator[None]:
    """Create `folder` for its owner alone, and take back what the block wrote there if it fails.

    The folder is filled in place rather than renamed into place, because it may be a mount point.
    """
    require_vacant(folder)
    existed = folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    try:
        yield
    except BaseException:
        for child in folder.iterdir():
            if child.is_dir():
                shutil.rmtree(child)
            else:
                child.unlink()
        if not existed:
            folder.rmdir()
        raise


@contextmanager
def sole_process(folder: Path, who: str) -> Iterator[None]:
    """Hold `folder` against a second process. The system lets go if this one is killed."""
    from filelock import FileLock, Timeout  # brings asyncio, which short commands can do without

    try:
        lock = FileLock(folder / "running.lock").acquire(timeout=1)
    except Timeout:
        raise FedctError(f"{who} is already running from {folder}. Stop it first.") from None
    with lock:
        yield


@contextmanager
def lock_file(path: Path) -> Iterator[None]:
    """Exclude other processes and threads that lock `path`, for a read-modify-write of it."""
    from filelock import FileLock, Timeout

    try:
        lock = FileLock(path.with_name(f".{path.name}.lock")).acquire(timeout=_LOCK_TIMEOUT_S)
    except Timeout:
        raise FedctError(
            f"Another process has locked {path} for over {_LOCK_TIMEOUT_S} s, so it was not changed. Try again."
        ) from None
    with lock:
        yield


def _partial_beside(path: Path) -> Path:
    return path.with_name(f".{secrets.token_hex(8)}{PARTIAL_SUFFIX}")
