"""Apply the opt-out list to a site's data and inbox: once for a command, or after every edit in a daemon."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ldct_client.data.catalogue import update_catalogue
from ldct_client.data.patient_notes import MatchedPatient, format_opt_out_warning, match_opt_outs
from ldct_client.dicom_node.inbox import purge_inbox
from ldct_client.home import SiteHome
from ldct_client.opt_out.filter import OptOutFilter
from ldct_client.opt_out.registry import purge_outdated_cache
from ldct_core.errors import FedctError
from ldct_core.progress import Progress, silent

log = logging.getLogger(__name__)

_POLL_INTERVAL_S = 1.0


class OptOutResult(NamedTuple):
    matches: dict[str, list[MatchedPatient]]
    deleted_instance_count: int


def apply_opt_outs(
    home: SiteHome, entries: Sequence[str], progress: Progress = silent, opt_outs: OptOutFilter | None = None
) -> OptOutResult:
    """Purge the inbox of all opted-out patients, and return whom `entries` match in the data directory.

    `opt_outs` learns the patients' other IDs from the catalogue.
    """
    opt_outs = opt_outs or OptOutFilter(home)
    deleted_count = purge_inbox(home, opt_outs)  # first, since cataloguing may be slow or fail
    archive = update_catalogue(home, home.settings(), progress=progress).archive
    opt_outs.link_patients(archive)
    deleted_count += purge_inbox(home, opt_outs)
    return OptOutResult(match_opt_outs(archive, entries), deleted_count)


@contextmanager
def watch_opt_outs(home: SiteHome) -> Iterator[OptOutFilter]:
    """At the start and after each edit, purge the cache and the inbox, and log the entries that match nobody."""
    stop = threading.Event()
    report_is_due = threading.Event()
    opt_outs = OptOutFilter(home)

    def poll_settings() -> None:
        applied_signature = None
        applied_entries: tuple[str, ...] = ()
        last_error = ""
        while not stop.is_set():
            try:
                if (signature := home.get_settings_signature()) != applied_signature:
                    entries = home.settings().opt_out
                    purge_outdated_cache(home.cache_folder, entries)
                    if entries and entries != applied_entries:
                        report_is_due.set()
                        _log_deletions(purge_inbox(home, opt_outs))
                    applied_signature = signature
                    applied_entries = entries
                last_error = ""
            except (FedctError, OSError) as error:
                if str(error) != last_error:
                    log.error("The opt-out list cannot be applied: %s", error)
                last_error = str(error)
            stop.wait(_POLL_INTERVAL_S)

    # In its own thread, since cataloguing a large archive must not delay the next purge.
    def report_matches() -> None:
        while report_is_due.wait() and not stop.is_set():
            report_is_due.clear()
            try:
                _report_matches(home, opt_outs)
            except (FedctError, OSError) as error:
                log.error("The opt-out list cannot be checked against the data: %s", error)

    for target in (poll_settings, report_matches):
        threading.Thread(target=target, daemon=True).start()
    try:
        yield opt_outs
    finally:
        stop.set()
        report_is_due.set()


def _report_matches(home: SiteHome, opt_outs: OptOutFilter) -> None:
    matches, deleted_count = apply_opt_outs(home, home.settings().opt_out, opt_outs=opt_outs)
    _log_deletions(deleted_count)
    patients = {match.patient for patients in matches.values() for match in patients}
    log.info("Opt-out entries: %d. Patients that they match: %d.", len(matches), len(patients))
    if warning := format_opt_out_warning(matches):
        log.warning("%s", warning)


def _log_deletions(deleted_count: int) -> None:
    if deleted_count:
        log.info("Deleted %d instances of opted-out patients from the DICOM node's inbox.", deleted_count)
