"""Read opt-out entries from a text file or a spreadsheet's CSV export."""

import csv
import io
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from charset_normalizer import from_bytes

from ldct_core.errors import FedctError
from ldct_core.settings import MAX_SETTINGS_BYTES
from ldct_imaging.archive.patients.naming import YEAR
from ldct_imaging.archive.patients.spelling import contains_digit, split_tokens

_ColumnKind = Literal["id", "name", "family", "given", "date", "other"]

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_DELIMITERS = "\t;|,"
_MAX_TITLE_ROW_COUNT = 10
_PATIENT = "(?:patient(?:en|e|s)?|pat|pt|paciente|paziente|subject|participant)"
_NUMBER = "(?:ids?|identifier|numbers?|nummer|numero|no|nr|num|code)"
_HEADINGS: dict[_ColumnKind, re.Pattern[str]] = {
    "family": re.compile(
        f"{_PATIENT}?(?:(?:last|family|sur|nach|familien|maiden)name|nom|nomdefamille|apellidos?|cognome|achternaam)"
    ),
    "given": re.compile(f"{_PATIENT}?(?:(?:first|given|fore|vor|middle)names?|prenom|voornaam)"),
    "name": re.compile(f"{_PATIENT}?(?:full)?(?:names?|nombre|nome|naam)|patients?|optouts?"),
    "id": re.compile(
        f"(?:{_PATIENT}|nhs|chi|hosp(?:ital)?|medicalrecord|record|mrn?|study|case|fall|other|old){_NUMBER}"
        f"|{_NUMBER}{_PATIENT}"
        "|ids?|identifier|mrns?|nhs|pid|ipp|bsn|pseudonym"
    ),
}
# A date such as 20240101 resembles an ID, and would match the directory of everyone scanned on that day.
_DATE_HEADING = re.compile("date|datum|dob|birth|born|fecha|naissance")
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d)"
    r"|\d\d?[-. ]+[^\W\d]{3,9}[-., ]+(\d{4}|\d\d)|[^\W\d]{3,9}\.? \d\d?,? \d{4})([ T]\d\d?:\d\d.*)?"
)
_COMPACT_DATE = re.compile(r"(19|20)\d\d[01]\d[0-3]\d|[0-3]\d[0-3]\d(19|20)\d\d")
_EMPTY_CELL = re.compile(r"#N/A|#[A-Z/0]+[!?]|N/A|n/a|NaN|nan|NULL|null|None|none|[Uu]nknown|UNKNOWN")
_EXCEL_TEXT_FORMULA = re.compile(r'="(.*)"')
_LIST_MARKER = re.compile(r"^([-*\N{BULLET}]|\d{1,3}[.)]) +")


class OptOutFile(NamedTuple):
    entries: list[str]
    notes: list[str]
    """What was not taken as an entry."""


def read_opt_out_file(path: Path) -> OptOutFile:
    """Return the entries in `path`: one for each row under a header, or else one for each ID and each name."""
    text = _read_text(path)
    tables = [_parse_rows(path, text, delimiter) for delimiter in _DELIMITERS]
    rows = max(tables, key=lambda table: _find_header(table)[1])
    header_index, heading_count = _find_header(rows)
    notes = []
    if heading_count:
        header = rows[header_index]
        kinds = _classify_columns(header)
        entries = []
        for row in rows[:header_index]:
            if all(contains_digit(cell) and " " not in cell for cell in row if cell):
                entries += _extract_unlabelled_entries(row)
            else:
                notes.append(f"Ignored the title '{' '.join(row).strip()}'.")
        for row in rows[header_index + 1 :]:
            if row != header:
                entries += _extract_labelled_entries(row, kinds)
        headings = [heading for heading, kind in zip(header, kinds, strict=True) if kind in _HEADINGS]
        notes.append(f"Read the columns {', '.join(headings)}.")
    else:
        lines = [line for line in text.splitlines() if not line.lstrip().startswith("# ")]
        # Without a header, rows need not have the same delimiter.
        entries = [
            entry
            for line in lines
            for row in _parse_rows(path, line, next((mark for mark in _DELIMITERS if mark in line), ","))
            for entry in _extract_unlabelled_entries(row)
        ]
    if not entries:
        raise FedctError(f"{path} lists no patient. Give one ID or name a line, or a CSV table.")
    return OptOutFile(list(dict.fromkeys(entries)), notes)


def _read_text(path: Path) -> str:
    with path.open("rb") as file:
        content = file.read(MAX_SETTINGS_BYTES + 1)
    if len(content) > MAX_SETTINGS_BYTES:
        raise FedctError(
            f"{path} is over the limit of {MAX_SETTINGS_BYTES // 2**20} MiB for an opt-out list."
        )
    # Bytes that are valid UTF-8 are UTF-8, however unusual a list of names looks as prose.
    candidates = from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf)
    text = min(candidates, key=lambda candidate: candidate.encoding == "cp1252", default=None)
    if text is None or "\0" in str(text):
        raise FedctError(f"{path} is not a text file. In a spreadsheet, save it as 'CSV UTF-8'.")
    return re.sub(r"\Asep=.\s*\n", "", str(text))


def _parse_rows(path: Path, text: str, delimiter: str) -> list[list[str]]:
    """Return the non-empty rows of `text`."""
    if text.count('"') % 2:  # an unclosed quote would hide every later row in one cell
        text = "\n".join(line.replace('"', "") if line.count('"') % 2 else line for line in text.splitlines())
    try:
        rows = [
            [_clean_cell(cell) for cell in row]
            for row in csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        ]
    except csv.Error as error:
        raise FedctError(f"{path} is not valid CSV: {error}.") from None
    return [row for row in rows if any(row)]


def _clean_cell(cell: str) -> str:
    cell = "; ".join(" ".join(line.split()) for line in cell.replace("\ufeff", "").strip().splitlines())
    if _EMPTY_CELL.fullmatch(cell):  # as an entry, it would match every header with that placeholder
        return ""
    return _LIST_MARKER.sub("", _EXCEL_TEXT_FORMULA.sub(r"\1", cell).removeprefix("'"))


def _classify_columns(header: Sequence[str]) -> list[_ColumnKind]:
    kinds: list[_ColumnKind] = []
    for heading in header:
        key = "".join(split_tokens(re.sub(r"\(.*\)", "", heading[:80])))
        default: _ColumnKind = "date" if _DATE_HEADING.search(key) else "other"
        kinds.append(next((kind for kind, pattern in _HEADINGS.items() if pattern.fullmatch(key)), default))
    # Beside "Vorname", "Name" is the family name; beside "Apellidos", "Nombre" is the given name.
    if ("family" in kinds) != ("given" in kinds):
        missing_kind: _ColumnKind = "given" if "family" in kinds else "family"
        kinds = [missing_kind if kind == "name" else kind for kind in kinds]
    return kinds


def _find_header(rows: list[list[str]]) -> tuple[int, int]:
    """Return the index of the row with the most known headings, and their count, which is 0 without a header."""
    counts = [
        0
        if any(cell.isdigit() for cell in row)
        else sum(kind in _HEADINGS for kind in _classify_columns(row))
        for row in rows[: _MAX_TITLE_ROW_COUNT + 1]
    ]
    best_count = max(counts, default=0)
    return (counts.index(best_count) if counts else 0), best_count


def _extract_labelled_entries(row: list[str], kinds: list[_ColumnKind]) -> list[str]:
    if any(row[len(kinds) :]):  # an unquoted delimiter, as in Doe, Jane, has shifted the columns
        return _extract_unlabelled_entries(row)
    cells = list(zip(kinds, row, strict=False))
    family_name, given_name = (
        " ".join(cell for kind, cell in cells if cell and kind == name_kind)
        for name_kind in ("family", "given")
    )
    cells = [(kind, cell) for kind, cell in cells if not (kind == "date" and _COMPACT_DATE.fullmatch(cell))]
    min_digit_count = 5 if "id" in kinds else 4  # the ID may be under an unknown heading
    parts = [
        cell
        for kind, cell in cells
        if kind in ("id", "name") or (kind not in _HEADINGS and _resembles_id(cell, min_digit_count))
    ]
    parts.append(", ".join(filter(None, (family_name, given_name))))
    entry = "; ".join(filter(split_tokens, parts))
    return [entry] if entry else _extract_unlabelled_entries(row)


def _resembles_id(cell: str, min_digit_count: int) -> bool:
    if _DATE.fullmatch(cell) or YEAR.fullmatch(cell):
        return False
    digit_count = sum(map(str.isdigit, cell))
    is_code = digit_count >= 3 and bool(re.fullmatch(r"[A-Za-z][\w-]+", cell))
    return is_code or (digit_count >= min_digit_count and not re.search(r"[^\W\d]{4}", cell))


def _extract_unlabelled_entries(row: list[str]) -> list[str]:
    """Return each cell but dates, with neighbouring cells joined where they may be the parts of one name."""
    cells = [cell for cell in row if split_tokens(cell)]
    if len(cells) > 1 and re.fullmatch(r"\d{1,3}(,\d{3})+|\d+,0+", number := ",".join(cells)):
        # One number with separators, or several three-digit IDs.
        return [number, *cells] if all(len(cell) == 3 for cell in cells) else [number]
    entries: list[str] = []
    previous = ""
    for cell in cells:
        is_name_part = previous and not contains_digit(previous + cell)
        if is_name_part and not (" " in previous and " " in cell and len(cells) > 2):
            entries[-1] += f", {cell}"
        elif len(cells) == 1 or not _DATE.fullmatch(cell):
            entries.append(cell)
        previous = cell
    return entries
