"""Parse attribute values as scanners and converters write them."""

import math
import uuid

from pydicom import Dataset
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.multival import MultiValue
from pydicom.tag import Tag
from pydicom.uid import UID

from ldct_imaging.dicom import element_parser
from ldct_imaging.errors import UnusableFileError


def get_tags(keywords: str) -> tuple[int, ...]:
    """Return the tag of each of the whitespace-separated `keywords`."""
    return tuple(int(Tag(keyword)) for keyword in keywords.split())


def create_dataset(tags: tuple[int, ...], values: tuple[bytes | None, ...], syntax: str) -> Dataset:
    """Wrap the undecoded `values` of `tags`, in the transfer syntax `syntax`. None is an absent value."""
    is_little_endian = syntax != element_parser.BIG_ENDIAN
    dataset = Dataset()
    for tag, value in zip(tags, values, strict=True):
        if value is not None:
            vr = dictionary_VR(tag)[:2]  # "US or SS" is read as US
            dataset[tag] = RawDataElement(Tag(tag), vr, len(value), value, 0, False, is_little_endian)
    return dataset


def get_string(dataset: Dataset, keyword: str) -> str:
    """Return the attribute `keyword` of `dataset` as text, with a backslash between its values."""
    element = dataset.get_item(keyword)
    if isinstance(element, RawDataElement) and dictionary_VR(keyword) in ("DS", "IS"):
        return element_parser.text(element.value or b"")
    try:
        value = dataset.get(keyword)
    except ValueError:
        raise UnusableFileError(f"{keyword} holds an invalid value") from None
    if isinstance(value, MultiValue):
        return "\\".join(map(str, value))
    return "" if value is None else str(value).strip()


def replace_commas(value: str) -> str:
    """Return the decimal string `value` with each comma as the decimal point or separator that it stands for."""
    is_decimal_comma = "\\" in value or (value.count(",") == 1 and "." not in value)
    return value.replace(",", "." if is_decimal_comma else "\\")


def parse_numbers(keyword: str, value: str, count: int) -> list[float]:
    """Parse `count` finite numbers from `value`, or raise `UnusableFileError` naming `keyword`."""
    if not value:
        raise UnusableFileError(f"{keyword} is missing")
    try:
        numbers = [float(part) for part in (replace_commas(value) if "," in value else value).split("\\")]
    except ValueError:
        numbers = []
    if len(numbers) != count or not math.isfinite(sum(numbers)):
        raise UnusableFileError(f"{keyword} should be {count} number{'s' * (count > 1)}, not '{value[:60]}'")
    return numbers


def get_numbers(dataset: Dataset, keyword: str, count: int) -> list[float]:
    """Return the `count` numbers of the required attribute `keyword` of `dataset`."""
    return parse_numbers(keyword, get_string(dataset, keyword), count)


def get_number(dataset: Dataset, keyword: str) -> float:
    """Return the number in the required attribute `keyword` of `dataset`."""
    return get_numbers(dataset, keyword, 1)[0]


def get_optional_number(dataset: Dataset, keyword: str) -> float | None:
    """Return the number in the attribute `keyword` of `dataset`, or None if it is absent or invalid."""
    try:
        return get_number(dataset, keyword)
    except UnusableFileError:
        return None


def parse_integer(value: str) -> int:
    """Parse an instance, acquisition or series number. These only order things, so an invalid one is 0."""
    try:
        return int(value[:12])
    except ValueError:
        return 0


def name_based_uid(*parts: str) -> UID:
    """Return the UID of the name-based UUID of `parts` (PS3.5 annex B.2)."""
    return UID(f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, '|'.join(parts)).int}")
