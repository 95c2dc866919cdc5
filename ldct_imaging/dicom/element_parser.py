"""Walk a DICOM file's top-level elements (PS3.5 section 7) without decoding them.

An archive is catalogued by reading every header, and pydicom spends most of that time making objects
for elements that nobody looks at. This walk keeps the required values as bytes, and checks every length
against the file before trusting it. It is also the gate in front of pydicom, which does neither.
"""

import io
import struct
import zlib
from collections.abc import Container
from typing import BinaryIO, NamedTuple

from pydicom.dataelem import RawDataElement

from ldct_imaging.errors import UnusableFileError

MAX_FILE_BYTES = 2 * 2**30
MAX_HEADER_BYTES = 64 * 2**20
MAX_INFLATED_BYTES = 256 * 2**20
MAX_NESTING = 32
MAX_ELEMENTS = 1_000_000

MEDIA_SOP_CLASS = 0x00020002
TRANSFER_SYNTAX = 0x00020010
_PIXEL_DATA = 0x7FE00010
_ITEM, _ITEM_END, _SEQUENCE_END = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD
_UNDEFINED = 0xFFFFFFFF
LONG_VRS = frozenset(b"OB OD OF OL OV OW SQ SV UC UN UR UT UV".split())
_VRS = LONG_VRS | frozenset(b"AE AS AT CS DA DS DT FD FL IS LO LT PN SH SL SS ST TM UI UL US".split())
_FIRST_READ_BYTES = 8192
_SAMPLE_BYTES = 2048
_TRUNCATED = "truncated: the file ends inside its {}"
# The offset and the bytes by which each format is recognised.
_ARCHIVE_SIGNATURES = {
    "zip": (0, b"PK\x03\x04"),
    "gzip": (0, b"\x1f\x8b\x08"),
    "bzip2": (4, b"1AY&SY"),
    "xz": (0, b"\xfd7zXZ\0"),
    "zstd": (0, b"\x28\xb5\x2f\xfd"),
    "7z": (0, b"7z\xbc\xaf\x27\x1c"),
    "rar": (0, b"Rar!\x1a\x07"),
    "tar": (257, b"ustar"),
}
_OFFICE_DOCUMENT_MARKERS = (b"[Content_Types].xml", b"_rels/.rels", b"docProps/", b"mimetypeapplication/")

IMPLICIT = "1.2.840.10008.1.2"
EXPLICIT = "1.2.840.10008.1.2.1"
DEFLATED = "1.2.840.10008.1.2.1.99"
BIG_ENDIAN = "1.2.840.10008.1.2.2"


class Elements(NamedTuple):
    values: dict[int, bytes]
    transfer_syntax: str
    pixel_bytes: int | None
    """The length of the pixel data, or None where the file has none."""
    pixel_sample: bytes
    """Of native pixel data, a few rows from its middle. Of encapsulated data, the last bytes."""
    pixel_offset: int
    """Where the pixel data starts in the file, or in the inflated data set of a deflated one."""


def text(value: bytes) -> str:
    return value.decode("latin-1").strip("\0 ")


def read_elements(
    file: BinaryIO,
    size: int,
    required_tags: Container[int],
    public_elements: dict[int, RawDataElement] | None = None,
) -> Elements:
    """Read the values of `required_tags`, which must include `TRANSFER_SYNTAX`, from `file` of `size` bytes.

    If `public_elements` is given, every public element before the pixel data is added to it, undecoded.
    """
    if size == 0:
        raise UnusableFileError("empty file")
    walker = _Walker(file, size)
    if walker.buffer[128:132] == b"DICM":
        start = 132
    elif walker.buffer[:2] in (b"\x02\x00", b"\x08\x00") and size >= 132:
        start = 0
    else:
        raise UnusableFileError(_describe_other_format(walker.buffer))
    if size > MAX_FILE_BYTES:
        raise UnusableFileError(f"over the limit of {MAX_FILE_BYTES // 2**30} GiB for one file")

    values: dict[int, bytes] = {}
    start = walker.walk(start, "<", walker.is_explicit(start), 0x00030000, required_tags, values)
    syntax = text(values.get(TRANSFER_SYNTAX, b""))
    if syntax == DEFLATED:
        walker, start = _inflate(file, start), 0
    # Like pydicom, believe the first element over the transfer syntax: converters mislabel files.
    explicit = walker.is_explicit(start)
    order = ">" if syntax == BIG_ENDIAN else "<"
    start = walker.walk(start, order, explicit, _PIXEL_DATA, required_tags, values, public_elements)
    return Elements(
        values, syntax or (EXPLICIT if explicit else IMPLICIT), *walker.pixels(start, order, explicit)
    )


def _describe_other_format(content: bytes) -> str:
    if not any(marker in content for marker in _OFFICE_DOCUMENT_MARKERS):
        for name, (offset, signature) in _ARCHIVE_SIGNATURES.items():
            if content.startswith(signature, offset):
                return f"a {name} archive; unpack it first if it holds DICOM files"
    return "not a DICOM file"


def _inflate(file: BinaryIO, start: int) -> _Walker:
    file.seek(start)
    try:
        body = zlib.decompressobj(-zlib.MAX_WBITS).decompress(file.read(), MAX_INFLATED_BYTES + 1)
    except zlib.error:
        raise UnusableFileError("damaged: the deflated data set does not inflate") from None
    if len(body) > MAX_INFLATED_BYTES:
        raise UnusableFileError(f"inflates to over the limit of {MAX_INFLATED_BYTES // 2**20} MiB")
    return _Walker(io.BytesIO(body), len(body))


class _Walker:
    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file = file
        self._size = size
        self._budget = MAX_ELEMENTS
        self.buffer = file.read(_FIRST_READ_BYTES)

    def is_explicit(self, at: int) -> bool:
        return self._reach(min(at + 6, self._size))[at + 4 : at + 6] in _VRS

    def walk(
        self,
        at: int,
        order: str,
        explicit: bool,
        stop_tag: int,
        required_tags: Container[int],
        values: dict[int, bytes],
        public_elements: dict[int, RawDataElement] | None = None,
        depth: int = 0,
    ) -> int:
        """Return the offset of the first element at or after `stop_tag`, or the end of the file."""
        if depth > 2 * MAX_NESTING:
            raise UnusableFileError(f"sequences nest deeper than the limit of {MAX_NESTING}")
        head = struct.Struct(order + "HH2sH").unpack_from
        long_length = struct.Struct(order + "L").unpack_from
        buffer, size = self.buffer, self._size
        while at < size:
            if at + 12 > len(buffer):
                buffer = self._reach(max(at + 8, min(at + 12, size)))
            group, element, vr, length = head(buffer, at)
            tag = group << 16 | element
            if tag >= stop_tag:
                return at
            self._budget -= 1
            if self._budget < 0:
                raise UnusableFileError(f"the header has over the limit of {MAX_ELEMENTS:,} elements")
            at += 8
            if not explicit or vr not in _VRS or tag == _ITEM:
                (length,) = long_length(buffer, at - 4)
            elif vr in LONG_VRS:
                at += 4
                (length,) = long_length(self._reach(at), at - 4)
            if length == _UNDEFINED:
                # The items of an element of unknown VR are always implicit (PS3.5 section 6.2.2).
                inner_explicit = explicit and vr != b"UN"
                start = at
                end = self.walk(at, order, inner_explicit, _ITEM_END, (), values, None, depth + 1)
                at = end + 8
                buffer = self.buffer
                vr = b"SQ"
            else:
                start = at
                end = at = at + length
            if tag in required_tags:
                values[tag] = self._reach(end)[start:end]
            if public_elements is not None and not group & 1:
                public_elements[tag] = RawDataElement(
                    tag,  # a BaseTag is slow to create and to compare
                    vr.decode() if explicit and vr in _VRS else None,
                    end - start,
                    self._reach(end)[start:end],
                    0,
                    not explicit,
                    order == "<",
                )
        if at > size or depth:
            raise UnusableFileError(_TRUNCATED.format("header"))
        return at

    def pixels(self, at: int, order: str, explicit: bool) -> tuple[int | None, bytes, int]:
        if at >= self._size:
            return None, b"", 0
        head = self._reach(at + (12 if explicit else 8))
        group, element = struct.unpack_from(order + "HH", head, at)
        if group << 16 | element != _PIXEL_DATA:
            return None, b"", 0
        at += 12 if explicit else 8
        (length,) = struct.unpack_from(order + "L", head, at - 4)
        if length == _UNDEFINED:
            return *self._fragments(at), at
        if at + length > self._size:
            raise UnusableFileError(_TRUNCATED.format("pixel data"))
        self._file.seek(at + length // 2)
        return length, self._file.read(min(_SAMPLE_BYTES, length // 2)), at

    def _fragments(self, start: int) -> tuple[int, bytes]:
        at = start
        for _ in range(self._budget):
            self._file.seek(at - 4)
            around = self._file.read(12)
            if len(around) < 12:
                raise UnusableFileError(_TRUNCATED.format("pixel data"))
            group, element, length = struct.unpack_from("<HHL", around, 4)
            if group << 16 | element == _SEQUENCE_END:
                return at - start, around[:4]
            if group << 16 | element != _ITEM:
                break
            at += 8 + length
        raise UnusableFileError("damaged: the compressed pixel data is not a list of fragments")

    def _reach(self, end: int) -> bytes:
        """The file from its start to at least `end`."""
        if end > len(self.buffer):
            if end > self._size:
                raise UnusableFileError(_TRUNCATED.format("header"))
            if end > MAX_HEADER_BYTES:
                raise UnusableFileError(f"the header is over the limit of {MAX_HEADER_BYTES // 2**20} MiB")
            self.buffer += self._file.read(max(end, 2 * len(self.buffer)) - len(self.buffer))
            if end > len(self.buffer):
                raise UnusableFileError(_TRUNCATED.format("header"))
        return self.buffer
