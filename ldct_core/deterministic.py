"""Choices that come out the same in every run and on every machine."""

import hashlib
from collections.abc import Sequence

GOLDEN = (5**0.5 - 1) / 2
"""The fractions of its multiples spread evenly, however many are taken."""


def digest(value: object) -> bytes:
    """Of text, numbers and tuples or lists of them: for an order, a seed or a file's name."""
    return hashlib.sha256(ascii(value).encode()).digest()


def evenly_spaced[Item](items: Sequence[Item], at_most: int) -> list[Item]:
    """The middle item of each of `at_most` equal parts."""
    count = min(at_most, len(items))
    return [items[(2 * index + 1) * len(items) // (2 * count)] for index in range(count)]
