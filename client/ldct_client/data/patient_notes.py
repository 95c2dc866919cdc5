"""What `fedct scan`, `site check`, `site opt-out` and the daemon report about patient identity and opt-outs."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ldct_imaging.archive.patients.opt_outs import get_opt_out_index
from ldct_imaging.archive.scan import Archive
from ldct_imaging.archive.selection import Selection

_MAX_LISTED_COUNT = 10
_MAX_EXPECTED_MATCH_COUNT = 3


class MatchedPatient(NamedTuple):
    patient: str
    names: list[str]
    """The values of PatientName in the patient's series."""
    series_count: int

    def format_description(self) -> str:
        names = "".join(f"{name}; " for name in self.names if name != self.patient)
        return f"{self.patient} ({names}{self.series_count} series)"


def match_opt_outs(archive: Archive, entries: Sequence[str]) -> dict[str, list[MatchedPatient]]:
    """Return the patients of `archive` that each of the opt-out `entries` matches."""
    index = get_opt_out_index(tuple(entries))
    matches: dict[str, list[MatchedPatient]] = {entry: [] for entry in entries}
    for identity, series_count in Counter(series.identity for series in archive.series).items():
        for entry in index.find_entries(identity.aliases):
            names = sorted(alias.text for alias in identity.aliases if alias.kind == "name")
            matches[entry].append(MatchedPatient(identity.patient, names, series_count))
    return matches


def _format_unmatched_entries(matches: dict[str, list[MatchedPatient]]) -> str:
    """Return a warning that names the entries without a patient in `matches`, or an empty string."""
    unmatched = [f"'{entry}'" for entry, patients in matches.items() if not patients]
    if not unmatched:
        return ""
    verb = "matches" if len(unmatched) == 1 else "match"
    return (
        f"{len(unmatched)} of {len(matches)} opt-out entries {verb} no patient here: {_format_list(unmatched)}. "
        "Check the spelling; 'fedct site opt-out' lists every entry."
    )


def format_broad_entries(matches: dict[str, list[MatchedPatient]]) -> str:
    """Return a warning that names the entries with implausibly many patients in `matches`, or an empty string."""
    broad = [
        f"'{entry}' matches {len(patients)}"
        for entry, patients in matches.items()
        if len(patients) > _MAX_EXPECTED_MATCH_COUNT
    ]
    if not broad:
        return ""
    return f"Some opt-out entries exclude many patients: {_format_list(broad)}. For one patient, give the ID."


def format_opt_out_warning(matches: dict[str, list[MatchedPatient]]) -> str:
    """Return a warning about the entries in `matches` that match no patient or many, or an empty string."""
    return f"{_format_unmatched_entries(matches)} {format_broad_entries(matches)}".strip()


def list_patient_notes(archive: Archive, selection: Selection) -> list[str]:
    notes = []
    sources = Counter(series.identity.source for series in archive.series)
    if sources["folder"]:
        notes.append(
            f"{sources['folder']} series have a placeholder for ID and name; their folder tells the patient."
        )
    if sources["ambiguous"]:
        notes.append(
            f"{sources['ambiguous']} series have a placeholder for ID and name and no folder of their own. "
            "Their identity is ambiguous, so they count as one patient."
        )
    patients_by_note: dict[str, list[str]] = defaultdict(list)
    for identity in dict.fromkeys(series.identity for series in archive.series):
        for note in sorted(identity.notes):
            patients_by_note[note].append(identity.patient)
    for note, patients in patients_by_note.items():
        notes.append(f"The series of {_format_list(patients)} {note}.")
    matches = match_opt_outs(archive, selection.opt_out)
    matched = [
        f"'{entry}' matches {_format_list([patient.patient for patient in patients])}"
        for entry, patients in matches.items()
        if patients
    ]
    if matched:
        notes.append(f"Opt-outs: {_format_list(matched, '; ')}.")
    if warning := format_opt_out_warning(matches):
        notes.append(warning)
    return notes


def _format_list(items: Sequence[str], separator: str = ", ") -> str:
    omitted_count = len(items) - _MAX_LISTED_COUNT
    return separator.join(items[:_MAX_LISTED_COUNT]) + (
        f" and {omitted_count} more" if omitted_count > 0 else ""
    )
