"""Encode a CT image in Explicit VR Little Endian, element by element.

pydicom takes milliseconds to write a header, and decodes text in doing so. The slices of a series repeat
nearly all their elements, so here each distinct element is encoded once, and text keeps its bytes.
"""

import struct
from collections.abc import Iterable, Mapping
from functools import lru_cache

from pydicom import Dataset
from pydicom import __version__ as pydicom_version
from pydicom.datadict import dictionary_has_tag, dictionary_VR, tag_for_keyword
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.tag import Tag
from pydicom.uid import PYDICOM_IMPLEMENTATION_UID, CTImageStorage
from pydicom.valuerep import STR_VR

from ldct_imaging.dicom.element_parser import EXPLICIT, LONG_VRS
from ldct_imaging.dicom.values import get_tags, replace_commas

Element = RawDataElement | DataElement
Value = bytes | str | int | tuple["EncodedDataset", ...]
"""An encoded value, ASCII text, a 16-bit integer, or the items of a sequence."""

_STALE_TAGS = frozenset(
    get_tags(
        """SmallestImagePixelValue LargestImagePixelValue SmallestPixelValueInSeries LargestPixelValueInSeries
        IconImageSequence MACParametersSequence PixelPaddingValue PixelPaddingRangeLimit InstanceCreationDate
        InstanceCreationTime InstanceCreatorUID NumberOfFrames PlanarConfiguration DerivationCodeSequence
        SourceImageEvidenceSequence ReferencedImageEvidenceSequence LengthToEnd
        RedPaletteColorLookupTableDescriptor GreenPaletteColorLookupTableDescriptor
        BluePaletteColorLookupTableDescriptor RedPaletteColorLookupTableData GreenPaletteColorLookupTableData
        BluePaletteColorLookupTableData"""
    )
)
_FIRST_DROPPED_GROUP = 0x5000  # curves, overlays, pixel data, signatures and trailing padding
_MAX_CACHED_VALUE_BYTES = 16_384
_SHORT_HEADER_BYTES = 8
_LONG_HEADER_BYTES = 12


class EncodedDataset:
    """A data set whose elements are held as their encoded bytes."""

    def __init__(self, **values: Value) -> None:
        """`values` are the initial attributes, by keyword."""
        self._elements: dict[int, bytes] = {}
        self.update(**values)

    def copy_elements(self, elements: Iterable[Element], *, is_signed: bool) -> None:
        """Copy the public `elements` that new pixels do not make stale. `is_signed` decides "US or SS"."""
        for element in elements:
            is_cacheable = type(element) is RawDataElement and element.length <= _MAX_CACHED_VALUE_BYTES
            if encoded := (_transcode_cached if is_cacheable else _transcode)(element, is_signed):
                self._elements[int(element.tag)] = encoded

    def update(self, **values: Value) -> None:
        for keyword, value in values.items():
            self.set_value(keyword, value)

    def set_value(self, keyword: str, value: Value, vr: str | None = None) -> None:
        """Set the attribute `keyword` to `value`. `vr` is needed only where the dictionary allows several."""
        tag = _get_tag(keyword)
        vr = vr or _get_vr(tag)
        if isinstance(value, tuple):
            value = b"".join(item.encode_item() for item in value)
        elif isinstance(value, int):
            value = value.to_bytes(2, "little", signed=vr == "SS")
        elif isinstance(value, str):
            value = value.encode("ascii", "replace")
        self._elements[tag] = _encode_element(tag, vr, value)

    def get_value(self, keyword: str) -> bytes:
        """Return the encoded value of the attribute `keyword`, which is empty if that is absent."""
        encoded = self._elements.get(_get_tag(keyword), b"")
        return encoded[_LONG_HEADER_BYTES if encoded[4:6] in LONG_VRS else _SHORT_HEADER_BYTES :]

    def remove(self, keyword: str) -> None:
        self._elements.pop(_get_tag(keyword), None)

    def encode_item(self) -> bytes:
        content = b"".join(self._get_sorted_elements())
        return struct.pack("<HHL", 0xFFFE, 0xE000, len(content)) + content

    def encode_file(self) -> bytes:
        """Return the data set, which must be a classic CT image, as a file with its meta information."""
        meta = EncodedDataset(
            FileMetaInformationVersion=b"\0\1",
            MediaStorageSOPClassUID=CTImageStorage,
            MediaStorageSOPInstanceUID=self.get_value("SOPInstanceUID"),
            TransferSyntaxUID=EXPLICIT,
            ImplementationClassUID=PYDICOM_IMPLEMENTATION_UID,
            ImplementationVersionName=f"PYDICOM {pydicom_version}"[:16],
        )
        meta.update(FileMetaInformationGroupLength=struct.pack("<L", sum(map(len, meta._elements.values()))))
        return b"".join([bytes(128), b"DICM", *meta._get_sorted_elements(), *self._get_sorted_elements()])

    def _get_sorted_elements(self) -> list[bytes]:
        return [self._elements[tag] for tag in sorted(self._elements)]


def get_raw_value(elements: Mapping[int, Element], keyword: str) -> bytes:
    """Return the bytes of the text attribute `keyword` of `elements`, without padding."""
    element = elements.get(_get_tag(keyword))
    value = element.value if element is not None else None
    return (value if isinstance(value, bytes) else str(value or "").encode()).rstrip(b"\0 ")


def _get_tag(keyword: str) -> int:
    tag = tag_for_keyword(keyword)
    assert tag is not None, keyword
    return tag


@lru_cache(maxsize=4096)
def _get_vr(tag: int) -> str:
    return dictionary_VR(tag) if dictionary_has_tag(tag) else "UN"


def _encode_element(tag: int, vr: str, value: bytes) -> bytes:
    if len(value) % 2:
        value += b" " if vr in STR_VR and vr != "UI" else b"\0"
    encoded_vr = vr.encode()
    if encoded_vr not in LONG_VRS and len(value) > 0xFFFF:
        encoded_vr = b"UN"  # PS3.5 section 6.2.2
    layout = "<HH2s2xL" if encoded_vr in LONG_VRS else "<HH2sH"
    return struct.pack(layout, tag >> 16, tag & 0xFFFF, encoded_vr, len(value)) + value


def _transcode(element: Element, is_signed: bool) -> bytes:
    """Return `element` in Explicit VR Little Endian, or nothing if it is not to be copied."""
    tag = int(element.tag)
    group = tag >> 16
    if group % 2 or not tag & 0xFFFF or not 8 <= group < _FIRST_DROPPED_GROUP or tag in _STALE_TAGS:
        return b""
    if isinstance(element, RawDataElement):
        vr = _get_vr(tag)
        value = element.value or b""
        # A binary value under a text attribute, such as a tube current written as US, keeps its own VR.
        is_text = vr in STR_VR and (element.VR in STR_VR or element.VR in (None, "UN"))
        if is_text and vr == "DS" and b"," in value:
            value = replace_commas(value.decode("latin-1")).encode("latin-1")
        if is_text or (vr == element.VR and vr != "SQ" and element.is_little_endian):
            return _encode_element(tag, vr, value)
        if element.VR is None and "OW" in vr:  # such as LUTData, which is "US or OW" (PS3.5 annex A.1)
            return _encode_element(tag, "OW", value)
        # pydicom takes the VR of an implicit "US or SS" element from the data set around it.
        dataset = Dataset()
        dataset.PixelRepresentation = int(is_signed)
        dataset[tag] = element._replace(tag=Tag(tag))
        element = dataset[tag]
    if element.VR == "SQ":
        items = []
        for source_item in element.value:
            item = EncodedDataset()
            item.copy_elements(source_item.values(), is_signed=is_signed)
            items.append(item.encode_item())
        return _encode_element(tag, "SQ", b"".join(items))
    buffer = DicomBytesIO()
    buffer.is_implicit_VR = False
    buffer.is_little_endian = True
    write_data_element(buffer, element)
    return buffer.getvalue()


_transcode_cached = lru_cache(maxsize=2048)(_transcode)
