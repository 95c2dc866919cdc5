"""Whether a disk is full."""

import errno
import os
import shutil
from pathlib import Path

LEAST_FREE_BYTES = 16 * 2**20


def require_room(folder: Path) -> None:
    """Raises as a write to a full disk would, but before the work that the write was to save."""
    if shutil.disk_usage(folder).free < LEAST_FREE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))


def is_full_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
