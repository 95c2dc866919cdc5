"""Tell a reconstructed CT slice from the other images that scanners store as CT."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

from ldct_imaging.dicom.hounsfield import NOT_HU
from ldct_imaging.errors import UnusableFileError

MULTI_ENERGY_TERMS = frozenset(
    {
        "VMI",
        "MAT_SPECIFIC",
        "MAT_REMOVED",
        "MAT_FRACTIONAL",
        "MAT_MODIFIED",
        "MAT_VALUE_BASED",
        "EFF_ATOMIC_NUM",
        "ELECTRON_DENSITY",
    }
)
"""The defined terms for value 4 of a multi-energy image's ImageType (PS3.3 C.8.2.1.1.1)."""

# The terms of PS3.3 C.8.2.1.1.1 and C.8.16.1 for images whose values are not CT numbers.
_MAP_TERMS = {"RCBF", "RCBV", "MTT", "TTP", "TMAX"} | (
    MULTI_ENERGY_TERMS - {"VMI", "MAT_REMOVED", "MAT_MODIFIED"}
)

# For each kind: the words that mark it in ImageType or a description, and those that do so only in ImageType.
_SPECIAL_KINDS = {
    "a slab projection (MIP, MinIP or rendering)": (
        r"\w*(MIPS?|MINIPS?|MAXIP)|(MIN|MAX) IPS?|(MAX|MIN)(IMUM)? INTENSITY|VRT",
        r"MAXIMUM|MINIMUM|PROJECTION|PJN|SSD|VOLREN|(VOLUME|SURFACE) RENDER\w*",
    ),
    "a subtraction image": (r"SUBTRA[CK]T(ION|ED)?|SURESUBTRACTION", r"SUB|SUBTR|DSA"),
    "a virtual non-contrast or material image": (
        r"VNCA?|VNI|VUE$|GSI VUE|VIRTUAL (NON ?CONTRAST|UN ?ENHANCED|NATIVE?)|IODINE (MAP|OVERLAY)"
        r"|^(WATER IODINE|IODINE (NO )?WATER)|Z EFFECTIVE|EFFECTIVE Z|CALCIUM SUPPRESS\w*",
        r"VUE|MAT REMOVED|MAT MODIFIED|IODINE|GSI MD",
    ),
    # The name of the technique also occurs later in the descriptions of the scans that it triggers.
    "a bolus-tracking or monitoring image": (
        r"^(PRE ?)?MONITORING|^SMART ?PREP|^SURE ?START|^TRACKER|^LOCATOR|^(TEST|TIMING) ?BOLUS|^BOLUS ?TRACKING$",
        r"MON|(PRE)?MONITOR(ING)?|BOLUS ?TRACK\w*|TEST ?BOLUS|FLUORO(SCOPY)?",
    ),
}
_DESCRIPTION_PATTERNS = {kind: re.compile(rf"\b({words})\b") for kind, (words, _) in _SPECIAL_KINDS.items()}
_IMAGE_TYPE_PATTERNS = {
    kind: re.compile(rf"\b({'|'.join(words)})\b") for kind, words in _SPECIAL_KINDS.items()
}


def require_slice_in_hu(image_type: Sequence[str], rescale_type: str) -> None:
    """Raise `UnusableFileError` unless the upper-case `image_type` and `rescale_type` describe a slice in HU."""
    if "LOCALIZER" in image_type:
        raise UnusableFileError("a localizer, not a slice")
    if any(term.startswith(("SCREEN SAVE", "DOSE")) or term.endswith(" PROT") for term in image_type):
        raise UnusableFileError("a dose or protocol screen, not a slice")
    # GE and Philips write "US" (unspecified) on ordinary slices; on a derived image it means what it says.
    is_hu = _is_hounsfield_unit(rescale_type) or (rescale_type == "US" and image_type[0] == "ORIGINAL")
    if not is_hu or _MAP_TERMS.intersection(image_type):
        raise UnusableFileError(f"{NOT_HU}: ImageType {'/'.join(image_type)}, RescaleType '{rescale_type}'")


def classify_image_type(image_type: Sequence[str]) -> str:
    """Return the kind of image that `image_type` marks as unlike a reconstruction, or an empty string."""
    return _find_kind(" ".join(image_type[2:]), _IMAGE_TYPE_PATTERNS)


def classify_description(description: str) -> str:
    """Return the kind of image that `description` marks as unlike a reconstruction, or an empty string."""
    return _find_kind(description, _DESCRIPTION_PATTERNS)


def _find_kind(text: str, patterns: dict[str, re.Pattern[str]]) -> str:
    words = " ".join(re.findall(r"[^\W\d_]+", text.upper()))
    return next((kind for kind, pattern in patterns.items() if pattern.search(words)), "")


def _is_hounsfield_unit(rescale_type: str) -> bool:
    letters = re.sub(r"[\W_]|UNITS?", "", rescale_type)
    if not rescale_type or letters in ("HU", "CTNUMBER", "CTNUMBERS") or letters.startswith("HOUNSFIELD"):
        return True
    return SequenceMatcher(None, letters.removesuffix("HU"), "HOUNSFIELD").ratio() >= 0.8
