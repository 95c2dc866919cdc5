"""Test single DICOM instances and query results against a site's current opt-out list."""

import threading
from collections.abc import Mapping
from functools import lru_cache

from ldct_client.home import SiteHome
from ldct_core.errors import FedctError
from ldct_imaging.archive.patients.naming import clean_header_value
from ldct_imaging.archive.patients.opt_outs import get_opt_out_index, list_header_aliases
from ldct_imaging.archive.patients.spelling import normalise_id
from ldct_imaging.archive.scan import Archive
from ldct_imaging.dicom.element_parser import TRANSFER_SYNTAX, text
from ldct_imaging.dicom.patient_header import PATIENT_TAGS, PatientHeader
from ldct_imaging.dicom.values import create_dataset
from ldct_imaging.errors import UnusableFileError


def decode_patient_header(values: Mapping[int, bytes]) -> PatientHeader:
    """Decode the raw `values` of `PATIENT_TAGS` and `TRANSFER_SYNTAX`."""
    return _decode_values(tuple(map(values.get, PATIENT_TAGS)), text(values.get(TRANSFER_SYNTAX, b"")))


@lru_cache(maxsize=256)
def _decode_values(values: tuple[bytes | None, ...], syntax: str) -> PatientHeader:
    try:
        return PatientHeader.from_dataset(create_dataset(PATIENT_TAGS, values, syntax))
    except ValueError, LookupError, UnusableFileError:  # an invalid SpecificCharacterSet must not hide the ID
        return PatientHeader.from_dataset(create_dataset(PATIENT_TAGS[1:], values[1:], syntax))


class OptOutFilter:
    """Follows edits of `site.toml`. Safe to use from several threads."""

    def __init__(self, home: SiteHome) -> None:
        self._home = home
        self._lock = threading.Lock()
        self._file_signature: object = None
        self._index = get_opt_out_index(home.settings().opt_out)
        self._linked_id_keys: dict[str, set[str]] = {}
        self._entries: frozenset[str] = frozenset()

    def link_patients(self, archive: Archive) -> None:
        """Also match every other PatientID that `archive` has for an opted-out patient."""
        self._reload_entries()
        linked_id_keys: dict[str, set[str]] = {}
        for identity in {series.identity for series in archive.series if series.identity.opted_out}:
            entries = self._index.find_entries(identity.aliases)
            for alias in identity.aliases:
                if (
                    alias.kind == "id"
                    and not alias.is_shared
                    and (patient_id := clean_header_value(alias.text))
                ):
                    linked_id_keys.setdefault(normalise_id(patient_id), set()).update(entries)
        self._linked_id_keys = linked_id_keys

    def matches_patient(self, header: PatientHeader) -> bool:
        self._reload_entries()
        linked_entries = self._linked_id_keys.get(normalise_id(clean_header_value(header.patient_id)), set())
        return bool(linked_entries & self._entries or self._index.find_entries(list_header_aliases(header)))

    def _reload_entries(self) -> None:
        """While the file is invalid, as in the middle of an edit, the last valid list applies."""
        with self._lock:
            try:
                if (signature := self._home.get_settings_signature()) == self._file_signature:
                    return
                entries = self._home.settings().opt_out
            except FedctError, OSError:
                return
            self._file_signature = signature
            self._entries = frozenset(entries)
            self._index = get_opt_out_index(entries)
