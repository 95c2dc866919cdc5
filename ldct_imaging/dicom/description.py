"""Append a label to a SeriesDescription without decoding it, since the declared character set may be wrong."""

import re
import zlib
from collections.abc import Callable
from functools import lru_cache, partial

from pydicom.charset import convert_encodings, decode_bytes, encode_string

RESEARCH_USE = ", research use"
"""The suffix of every label."""

_MAX_BYTES = 64
_ESCAPE = b"\x1b"


@lru_cache(maxsize=256)
def append_label(description: bytes, label: str, character_set: bytes) -> bytes:
    """Return `description` followed by the ASCII `label`, within the length limit of a SeriesDescription.

    Sibling series mostly differ at the end, so a long description loses its middle. A checksum replaces that,
    in case they differ there. `character_set` is the value of SpecificCharacterSet.
    """
    suffix = b" " + label.encode("ascii", "replace")
    max_bytes = _MAX_BYTES - len(suffix)
    description = description.removesuffix(RESEARCH_USE.encode())
    if len(description) > max_bytes:
        description = re.sub(rb" +", b" ", description)
    if len(description) > max_bytes:
        description = _shorten(description, max_bytes, character_set)
    return (description + suffix).strip(b" ")[:_MAX_BYTES]


def _shorten(description: bytes, max_bytes: int, character_set: bytes) -> bytes:
    characters, encode_text = _split_characters(description, character_set)
    for retained_count in range(min(len(characters), max_bytes), 0, -1):
        head_count = retained_count // 3
        tail_start = len(characters) - (retained_count - head_count)
        checksum = zlib.crc32("".join(characters[head_count:tail_start]).encode()) % 16**3
        shortened = encode_text(
            "".join([*characters[:head_count], f"({checksum:03x})", *characters[tail_start:]])
        )
        if len(shortened) <= max_bytes:
            return shortened
    return b""


def _split_characters(description: bytes, character_set: bytes) -> tuple[list[str], Callable[[str], bytes]]:
    """Return the units between which `description` can be cut, and the function that encodes them again."""
    if _ESCAPE in description:
        encodings = convert_encodings([term.strip() for term in character_set.decode("latin-1").split("\\")])
        return list(decode_bytes(description, encodings, set())), partial(encode_string, encodings=encodings)
    try:
        return list(description.decode()), str.encode
    except UnicodeDecodeError:
        # These pairs are the characters of a double-byte encoding, and harmless to keep together in any other.
        characters = re.findall(r"(?s)[\x81-\xfe][\x30-\xfe]|.", description.decode("latin-1"))
        return characters, partial(str.encode, encoding="latin-1")
