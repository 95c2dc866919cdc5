"""Edit a site's opt-out list, and keep the slice cache consistent with it."""

import errno
import hashlib
import json
import re
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

from ldct_client.home import SiteHome
from ldct_core import __version__
from ldct_core.atomic_files import write_file
from ldct_core.errors import FedctError
from ldct_core.settings import extend_toml_array
from ldct_imaging.archive.patients.spelling import split_tokens

_SCIENTIFIC_NUMBER = re.compile(r"\b\d[.,](\d+)[eE]\+(\d\d?)\b")


def opt_out(home: SiteHome, entries: Sequence[str]) -> None:
    """Add `entries` to the site's list, and delete every cached slice. If one is invalid, none is added."""
    home.settings()  # an invalid file is reported, not edited
    for entry in entries:
        _validate_entry(entry)
    extend_toml_array(home.settings_path, "opt_out", [entry.strip() for entry in entries])
    purge_outdated_cache(home.cache_folder, home.settings().opt_out)


def _validate_entry(entry: str) -> None:
    if not split_tokens(entry):
        raise FedctError(f"The opt-out entry {entry!r} has no letter or digit. No entry was added.")
    if entry.encode(errors="ignore").decode() != entry:
        raise FedctError(f"The opt-out entry {entry!r} is not valid Unicode. No entry was added.")
    number = _SCIENTIFIC_NUMBER.search(entry)
    if number and len(number[1]) < int(number[2]):
        raise FedctError(
            f"The ID {number[0]} was rounded by a spreadsheet and has lost digits. Format its column as text, "
            "and enter or export the IDs again. No entry was added."
        )


def _get_marker_path(cache_directory: Path, entries: Collection[str]) -> Path:
    list_digest = hashlib.sha256(json.dumps([__version__, sorted(entries)]).encode()).hexdigest()
    return cache_directory / f"filled-under-{list_digest}"


def is_cache_outdated(cache_directory: Path, entries: Collection[str]) -> bool:
    """Return whether the cache was filled under an opt-out list other than `entries`."""
    return not _get_marker_path(cache_directory, entries).exists()


def purge_outdated_cache(cache_directory: Path, entries: Collection[str]) -> None:
    """Delete the whole cache if it is outdated; it is cheap to refill."""
    if is_cache_outdated(cache_directory, entries):
        shutil.rmtree(cache_directory, onexc=_ignore_concurrent_change)


def reset_cache(cache_directory: Path, entries: Collection[str]) -> None:
    """Replace an outdated cache by an empty one for `entries`. Only the worker, which fills it, may call this."""
    purge_outdated_cache(cache_directory, entries)
    write_file(_get_marker_path(cache_directory, entries), b"")


def _ignore_concurrent_change(_function: object, _path: str, error: BaseException) -> None:
    """Another process may purge too, or the worker may add a slice, which it purges when its round ends."""
    if not (isinstance(error, OSError) and error.errno in (errno.ENOENT, errno.ENOTEMPTY)):
        raise error
