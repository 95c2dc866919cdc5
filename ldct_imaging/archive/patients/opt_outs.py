"""Match opt-out entries to patients. A false match costs some data and a miss breaks consent, so err on matching."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache
from itertools import permutations, product
from typing import Literal, NamedTuple

from ldct_imaging.archive.patients.naming import YEAR, is_placeholder
from ldct_imaging.archive.patients.spelling import (
    contains_digit,
    fold_transliterations,
    normalise_id,
    split_name_words,
    split_tokens,
    strip_dose_suffix,
    transliterate_text,
)
from ldct_imaging.dicom.patient_header import PatientHeader

AliasKind = Literal["id", "name", "directory"]
_TextKind = AliasKind | Literal["entry"]

_MAX_WORD_COUNT = 7
_MAX_PERMUTATION_LENGTH = 4
_SPREADSHEET_NUMBER = re.compile(r"\d{1,64}[.,]0+|\d([.,]\d{1,64})?e\+?\d\d?")
_EMBEDDED_ID = re.compile(r"[a-z]+\d{3,}|0*[1-9]\d{3,}")
_LONG_NUMBER = re.compile(r"(?<![\d.])0*([1-9]\d{4,})")
_PERSONAL_NUMBER_WITH_CENTURY = re.compile(r"(?:19|20)(\d{6}-?\d{4})")
_ID_LABEL = re.compile(r"[,:(#]|\b(id|mrn|no|nr|number|pat|patient)\b")
# Separates an ID from a label, a name or another ID. Spaces and thousands separators between digits do not.
_FIELD_SEPARATOR = re.compile(r"[:()\[\]|#^=\t]|,(?!\d{3}\b)|(?<=[a-z.]) | (?=[a-z])")


class Alias(NamedTuple):
    """A text by which an opt-out entry may name a patient, as the header or the file system spells it."""

    kind: AliasKind
    text: str
    is_shared: bool = False
    """A placeholder, or a text of many patients. It does not match an entry that only contains it."""


class _MatchKeys(NamedTuple):
    """Two texts match if a complete key of one equals a complete or partial key of the other."""

    complete: set[str]
    partial: set[str]


class OptOutIndex:
    """An opt-out list, indexed so that the time to test a patient does not depend on its length."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._entries_by_complete_key: dict[str, list[str]] = defaultdict(list)
        self._entries_by_any_key: dict[str, list[str]] = defaultdict(list)
        self._matches_by_alias: dict[Alias, set[str]] = {}
        for entry in entries:
            keys = _compute_keys("entry", entry)
            for key in keys.complete:
                self._entries_by_complete_key[key].append(entry)
            for key in keys.complete | keys.partial:
                self._entries_by_any_key[key].append(entry)

    def find_entries(self, aliases: Iterable[Alias]) -> set[str]:
        """Return the entries that match any of `aliases`."""
        if not self._entries_by_any_key:
            return set()
        return {entry for alias in aliases for entry in self._match_alias(alias)}

    def _match_alias(self, alias: Alias) -> set[str]:
        if alias not in self._matches_by_alias:
            match_keys = self._match_shared_keys if alias.is_shared else self._match_keys
            self._matches_by_alias[alias] = match_keys(_compute_keys(alias.kind, alias.text))
        return self._matches_by_alias[alias]

    def _match_keys(self, keys: _MatchKeys) -> set[str]:
        entries = {entry for key in keys.complete for entry in self._entries_by_any_key.get(key, ())}
        return entries.union(*(self._entries_by_complete_key.get(key, ()) for key in keys.partial))

    def _match_shared_keys(self, keys: _MatchKeys) -> set[str]:
        """Return the entries that spell the name or the whole code, but not a table row that lists its site."""
        return {
            entry
            for key in keys.complete | keys.partial
            for entry in self._entries_by_complete_key.get(key, ())
            if key.startswith("name:") or (key in keys.complete and ";" not in entry)
        }


@lru_cache(maxsize=2)
def get_opt_out_index(entries: tuple[str, ...]) -> OptOutIndex:
    """Return an index of `entries`. It is cached, since a long list takes seconds to index."""
    return OptOutIndex(entries)


def list_header_aliases(header: PatientHeader) -> set[Alias]:
    """Return an alias for each ID and each name in `header`."""
    aliases = {
        Alias("id", text, is_placeholder(text)) for text in (header.patient_id, *header.other_patient_ids)
    }
    for name in (header.patient_name, *header.other_patient_names):
        # A name of two components, such as "Na^No", is a person's, whatever it spells.
        aliases.add(Alias("name", name, is_placeholder(name) and "^" not in name.strip("^")))
    if header.issuer and header.patient_id:
        aliases.add(Alias("id", f"{header.issuer}/{header.patient_id}", is_placeholder(header.patient_id)))
    return {alias for alias in aliases if alias.text}


def _compute_keys(kind: _TextKind, text: str) -> _MatchKeys:
    keys = _MatchKeys(set(), set())
    text = unicodedata.normalize("NFC", text).strip()
    keys.complete.add(text.casefold())
    parts = re.split("[;\n]", text) if kind == "entry" else [text]
    # In "L067; Anonymous", the placeholder would match every anonymised patient.
    parts = [part for part in parts if not is_placeholder(part)] or parts
    for spelling in {spelling for part in parts for spelling in _list_spellings(part.strip())}:
        _add_id_keys(keys, kind, transliterate_text(spelling).strip("'\" "))
        for component_group in spelling.split("=")[:3]:
            _add_name_keys(keys, kind, component_group)
    keys.complete.discard("")
    return keys


def _list_spellings(text: str) -> set[str]:
    spellings = {text, strip_dose_suffix(text)}
    # A wrong character set garbles only the non-ASCII letters, so Müller, MÃ¼ller and M?ller agree without them.
    ascii_only = re.sub(r"[^ -~]|\?", "", text)
    if 3 * len(ascii_only) >= 2 * len(text):
        spellings.add(ascii_only)
    return spellings


def _add_id_keys(keys: _MatchKeys, kind: _TextKind, text: str) -> None:
    """Add the keys of the transliterated `text` as an ID, and of the IDs that it contains."""
    keys.complete.update(_list_id_keys(text))
    keys.partial.update(_LONG_NUMBER.findall(text))
    if personal_number := _PERSONAL_NUMBER_WITH_CENTURY.fullmatch(text):
        keys.partial.update(_list_id_keys(personal_number[1]))
    if kind == "entry":
        for field in _FIELD_SEPARATOR.split(text):
            spellings = _list_id_keys(field.strip())
            # A word, a small number or a year in a longer entry may be an ID, but must not match a directory.
            keys.complete.update(
                f"id:{spelling}" for spelling in spellings if not _is_small_number(field, text)
            )
            if sum(map(str.isdigit, field)) >= 3 and not YEAR.fullmatch(field.strip()):
                keys.complete.update(spellings)
        issuer, _, patient_id = text.partition("/")
        if not issuer.isdigit():
            keys.complete.update(_list_id_keys(patient_id))
        return
    if kind == "id":
        keys.partial.update(f"id:{spelling}" for spelling in _list_id_keys(text))
    prefix, *later_fields = re.split("[ _^]", text)
    if re.search(r"\d{3}", prefix) and len(prefix) >= 4:
        keys.partial.update(_list_id_keys(prefix))
    if kind != "id":  # as in "Doe_Jane_1234"
        for field in later_fields:
            if _EMBEDDED_ID.fullmatch(field) and not YEAR.fullmatch(field):
                keys.partial.update(_list_id_keys(field))


def _is_small_number(field: str, text: str) -> bool:
    """Return whether `field` is a number too short to be an ID in `text`, as in "Phantom 1" but not "ID 1"."""
    return len(field.strip()) < 3 and not _ID_LABEL.search(text)


def _list_id_keys(text: str) -> set[str]:
    compact = "".join(split_tokens(text))
    spellings = {normalise_id(text), compact.lstrip("0")}
    if _SPREADSHEET_NUMBER.fullmatch(text):
        number = str(int(Decimal(text.replace(",", "."))))
        # Three zeros may also follow a thousands separator.
        spellings = {number, *spellings} if text.endswith("000") else {number, normalise_id(text)}
    return spellings - {""}


def _add_name_keys(keys: _MatchKeys, kind: _TextKind, text: str) -> None:
    """Add keys that concatenate words, so that hyphens and spaces within a name do not matter."""
    fields = [field for field in re.split(r"[\s^,_]+", text) if not contains_digit(field)]
    separate_words = split_name_words(" ".join(fields))
    # In "DOE-JANE-123" the words are a name, but the letters of a code such as "L067" or a hash are not.
    embedded_words = [word for word in split_name_words(text) if len(word) > 2 and word not in separate_words]
    words = (separate_words + embedded_words)[:_MAX_WORD_COUNT]
    if not words:
        return
    partial = {
        "".join(permutation)
        for length in range(2, _MAX_PERMUTATION_LENGTH + 1)
        for permutation in permutations(words, length)
    }
    partial.update("".join(words[index:] + words[:index]) for index in range(1, len(words)))
    for word in words:  # an initial beside a family name of up to three words, as in "J. van der Berg"
        other_words = [other_word for other_word in words if other_word != word]
        for start, length in product(range(len(other_words)), (1, 2, 3)):
            *particles, surname = other_words[start : start + length]
            for family_name in ("".join([*particles, surname]), "".join([surname, *particles])):
                partial.update((word[0] + family_name, family_name + word[0]))
    complete = set()
    components = ["".join(split_name_words(component)) for component in text.split("^")]
    # The words of "Study case 1" do not identify a patient without its number.
    if not contains_digit(text):
        complete.add("".join(words))
        initials = [word for word in words if len(word) == 1]
        complete.add("".join(word for word in words if word not in initials[1:]))
        if len(components) > 1 and all(components[:2]):
            complete.update((components[0] + components[1], components[1] + components[0]))
    if kind == "entry":
        partial.update(f"word:{word}" for word in separate_words)
    elif kind == "name" and not contains_digit(text) and not is_placeholder(text):
        if len(words) == 1:
            complete.add(f"word:{words[0]}")
        elif len(components) > 1:
            partial.add(components[0])
    keys.complete.update(_fold_name_keys(complete))
    keys.partial.update(_fold_name_keys(partial))


def _fold_name_keys(keys: set[str]) -> list[str]:
    """Prefix each key, so that a folded name never equals an ID."""
    return [f"name:{key}" for key in fold_transliterations(" ".join(keys)).split()]
