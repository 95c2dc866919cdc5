"""Normalise patient IDs and names, so that different spellings compare equal."""

import re
import unicodedata
from functools import lru_cache

from anyascii import anyascii

_TOKEN = re.compile(r"[a-z]+|\d+")
_DOSE_SUFFIX = re.compile(
    r"[-_ ^.](qd|fd|ld|nd|low|full|quarter|routine|ldct|ndct)([-_ ^.](\d(mm)?|sharp|dose))*$", re.IGNORECASE
)
# The second letter of each digraph that is one of several transliterations: Mueller, Haakon, Tarou, Dmitrii.
_OPTIONAL_LETTER = re.compile(r"(?<=[aou])e+|(?<=a)a+|(?<=o)[ou]+|(?<=i)i+")
_TITLES = frozenset(
    {"mr", "mrs", "ms", "miss", "mx", "dr", "prof", "jr", "sr", "herr", "frau", "mme", "mlle", "sra"}
)
_MIN_GROUPED_DIGIT_COUNT = 8
"""In a number this long, separators only group the digits. In a shorter one they delimit fields: 1-10, 11-0."""


def transliterate_text(text: str) -> str:
    """Return `text` in lower-case ASCII, without invisible characters such as a byte order mark."""
    return anyascii(unicodedata.normalize("NFKC", text)).lower()


def split_tokens(text: str) -> list[str]:
    """Return the runs of letters and the runs of digits in the transliterated `text`."""
    return _TOKEN.findall(transliterate_text(text))


def split_name_words(text: str) -> list[str]:
    """Return the transliterated words of a name, without titles. An apostrophe does not end a word."""
    words = re.findall("[a-z]+", re.sub("['`]", "", transliterate_text(text)))
    return [word for word in words if word not in _TITLES] or words


def fold_transliterations(text: str) -> str:
    """Map the usual ASCII spellings of one non-ASCII letter in the lower-case `text` to the same string."""
    return _OPTIONAL_LETTER.sub("", text.replace("y", "i"))


def contains_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def strip_dose_suffix(text: str) -> str:
    """Return `L067` for `L067_QD_3_SHARP`."""
    return _DOSE_SUFFIX.sub("", text).strip("^ ")


@lru_cache(maxsize=4096)
def normalise_id(text: str) -> str:
    """Return a key for the ID `text` that ignores case, accents, separators and zero padding."""
    tokens = split_tokens(text)
    digits = "".join(tokens)
    if digits.isdigit() and len(digits) >= _MIN_GROUPED_DIGIT_COUNT:
        tokens = [digits]
    return ".".join(token.lstrip("0") or "0" for token in tokens)


@lru_cache(maxsize=4096)
def normalise_name(text: str) -> frozenset[str]:
    """Return a key for each script in the DICOM person name `text`, ignoring word order and middle names."""
    if contains_digit(text):
        return frozenset({normalise_id(text)})
    keys = set()
    for component_group in text.split("="):
        words = split_name_words(" ".join(component_group.split("^")[:2]))
        keys.add(".".join(sorted(map(fold_transliterations, words))))
    return frozenset(keys - {""})
