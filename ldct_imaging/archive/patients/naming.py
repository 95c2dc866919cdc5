"""What one header or one path says about its patient."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Literal

from ldct_imaging.archive.patients.spelling import contains_digit, split_tokens, strip_dose_suffix
from ldct_imaging.dicom.frames import Acquisition

IdentitySource = Literal["id", "name", "folder", "ambiguous"]
DirectoryNames = tuple[str, ...]
"""From the data directory itself down to a file's."""

YEAR = re.compile(r"(19|20)\d\d")
MIN_COLLECTION_SIZE = 4
"""An archive with this many studies or directories is taken to hold more than one patient."""

_ORIGINAL_PLACEHOLDERS = (
    "anon|anonym(?:ous|i[sz]ed)?|unknown|none|null|na|removed|deidentified|patient|name|id|no|test|x|0"
)
_ORIGINAL_PLACEHOLDER = re.compile(f"(?:{_ORIGINAL_PLACEHOLDERS})*")
_PATIENT_WORDS = "pa[ctz]i?ente?|patsient|pacjent|hasta"
_PLACEHOLDER = re.compile(
    f"(?:{_ORIGINAL_PLACEHOLDERS}|{_PATIENT_WORDS}"
    "|(?:anon|pseudon)(?:y|i|ie)m(?:i[sz](?:ed|ee?|er|iert|eerd|erad|ert|eret|ad[oa]|ation)|izzat[oa]|izat"
    "|izovano|owy|ous|us|yi|ni|nyy|os|[aeo])?"
    "|unbekannt|inconnue?|desconocid[oa]|desconhecid[oa]|sconosciut[oa]|onbekend|okand|ukjent|ukendt|tuntematon"
    "|nieznany|neznamy|neizvest(?:no|nyy|en)|bilinmeyen|ismeretlen|redacted|blinded|withheld|hidden|dummy|default"
    "|empty|blank|missing|undefined|unnamed|unspecified|not(?:set|given|available|provided|specified)"
    "|(?:first|last|sur|family|given)name|vorname|nachname|senzanome|sinnombre|sansnom)*"
)
# Transliterated, these would also be real names.
_IDEOGRAPHIC_PLACEHOLDER = re.compile(
    r"(?:匿名化?|不明|未知|[无無]名氏?|患者|病人|익명|미상|환자|مجهول|אנונימי|\W)+"
)
_ORIGINAL_CATEGORY_WORDS = frozenset({
    "mm", "sharp", "soft", "dose", "dicom", "dcm", "ima", "data", "images", "image", "ct", "scans", "patients",
    "train", "training", "test", "testing", "val", "validation", "mayo", "series", "se", "study", "st", "low",
    "full", "quarter", "routine", "ldct", "ndct", "lowdose", "fulldose",
})  # fmt: skip
_CATEGORY_WORDS = _ORIGINAL_CATEGORY_WORDS | {
    "export", "exports", "download", "downloads", "dataset", "cases", "subjects", "studies", "serie", "ser",
    "from", "pacs", "ld", "fd", "qd", "nd", "uld", "standard", "normal", "reduced", "noisy", "clean", "input",
    "target", "abdomen", "pelvis", "chest", "thorax", "head", "brain", "lung", "liver", "arterial", "venous",
    "portal", "delayed", "native", "contrast", "phase", "thin", "thick", "slices",
}  # fmt: skip
_DOSE_WORDS = frozenset({"low", "quarter", "ldct", "lowdose", "full", "routine", "ndct", "fulldose"})
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_KERNEL = re.compile(r"\b[BD]\d\d[fs]?\b")
_SCAN_PARAMETER = re.compile(
    r"\d+(\.\d+)?[-_ ]?(%|(percent|pct|mas?|kvp?|mm)(?![a-z]))|(?<![a-z])(b[lrv]|hr|qr|fc)\d\d[a-z]?(?!\w)",
    re.IGNORECASE,
)
_NUMBERED_PATIENT = re.compile(
    rf"(?:{_PATIENT_WORDS}|pat|pa|pt|case|caso|cas|fall|sub|subj|subject|participant|anon)[-_ ]?\d+",
    re.IGNORECASE,
)


@lru_cache(maxsize=4096)
def is_placeholder(text: str) -> bool:
    """Return whether `text` is empty, or is what an anonymiser writes for every patient."""
    return bool(
        _IDEOGRAPHIC_PLACEHOLDER.fullmatch(text) or _PLACEHOLDER.fullmatch("".join(split_tokens(text[:64])))
    )


def clean_header_value(text: str) -> str:
    """Return a PatientID or PatientName without its dose suffix, or an empty string for a placeholder."""
    stem = strip_dose_suffix(text)
    return "" if is_placeholder(stem) else stem


@lru_cache(maxsize=4096)
def is_numbered_patient(directory_name: str) -> bool:
    """Return whether `directory_name` is of the form `case12` or `Patient_003`."""
    return bool(_NUMBERED_PATIENT.fullmatch(strip_dose_suffix(directory_name)))


def find_patient_directories(paths: Collection[DirectoryNames]) -> dict[DirectoryNames, int]:
    """Return for each of `paths` the index of the patient's directory, or 0 if there is none.

    That is the first directory that is no category, placeholder or wrapper of the whole archive, unless a deeper
    one is among several numbered patients. One alone says nothing: every exported CD has its `PA000001`.
    """
    numbered_children: dict[DirectoryNames, set[str]] = defaultdict(set)
    for path in paths:
        for index in range(1, len(path)):
            if is_numbered_patient(path[index]):
                numbered_children[path[:index]].add(path[index])

    wrapper_depth = _find_wrapper_depth(paths)

    def find_index(path: DirectoryNames) -> int:
        indices = range(1, len(path))
        for index in indices:
            siblings = numbered_children.get(path[:index], ())
            if len(siblings) > 1 and path[index] in siblings:
                return index
        return next(
            (index for index in indices if index >= wrapper_depth and _may_name_patient(path[index])), 0
        )

    return {path: find_index(path) for path in paths}


def _find_wrapper_depth(paths: Collection[DirectoryNames]) -> int:
    """Return how many leading directories all `paths` share, as in `data/LungStudy`, or 1 if one may be a patient's."""
    for depth, names in enumerate(zip(*paths, strict=False)):
        if len(set(names)) > 1:
            patient_names = {next(filter(_may_name_patient, path[depth:]), "") for path in paths} - {""}
            return depth if len(patient_names) >= MIN_COLLECTION_SIZE else 1
        if depth and contains_digit(YEAR.sub("", names[0])) and _may_name_patient(names[0]):
            break
    return 1


@lru_cache(maxsize=4096)
def _may_name_patient(directory_name: str) -> bool:
    remainder, parameter_count = _SCAN_PARAMETER.subn(" ", directory_name)
    if parameter_count and set(split_tokens(remainder)) <= _CATEGORY_WORDS:
        return False
    if contains_digit(YEAR.sub("", directory_name)) or directory_name.isdigit():
        return not _is_category(directory_name, _ORIGINAL_CATEGORY_WORDS)
    return not (_is_category(directory_name, _CATEGORY_WORDS) or is_placeholder(directory_name))


def compute_legacy_name(acquisition: Acquisition, directory_names: Sequence[str]) -> str:
    """Return the patient name under which releases with snapshot format 3 stored this series' split.

    Existing catalogues hold these names, so this function and the `_ORIGINAL_` constants must not change.
    """

    def clean_value(text: str) -> str:
        stem = strip_dose_suffix(text)
        return "" if _ORIGINAL_PLACEHOLDER.fullmatch(re.sub(r"[\W_]", "", stem[:64]).lower()) else stem

    if patient_id := clean_value(acquisition.patient_id):
        return f"{acquisition.issuer}/{patient_id}" if acquisition.issuer else patient_id
    if patient_name := clean_value(acquisition.patient_name):
        return patient_name
    for name in directory_names[1:]:
        if not _is_category(name, _ORIGINAL_CATEGORY_WORDS):
            return clean_value(name) or name
    return directory_names[0]


def _is_category(directory_name: str, category_words: frozenset[str]) -> bool:
    """Return whether the directory sorts files by something other than the patient, such as dose or kernel."""
    words = {word.lower() for word in _WORD.findall(_KERNEL.sub("mm", directory_name))}
    has_patient_number = re.match(r"\d+[-_ ][^.]*$", directory_name) and words & _DOSE_WORDS
    return bool(words) and words <= category_words and not has_patient_number
