"""Read what a series' description and directory names say about its dose and its reconstruction."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

Dose = Literal["low", "full"]

_TOKEN_BOUNDARY = re.compile(
    r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?<=\d)(?=[^\W\d])|(?<=[^\W\d])(?=\d)"
)
_MAX_NAME_LENGTH = 256
_MAX_LOW_DOSE_FRACTION = 0.8

# The patterns apply to the result of `_normalise_name`: lower case, without accents, and with single spaces.
_DOSE = r"(?:dos(?:e|es|is|age|i)?|dosen|doz|dawk\w*|davk\w*|annos|доз\w*|dose ?ct|dosis ?ct|mas)"
_LOW_ADJECTIVE = (
    r"(?:(?:ultra ?|very ?|u)?low(?:er|est)?|quarter|half|reduced|minimal"
    r"|(?:ultra ?)?niedrig\w{0,2}|reduziert\w{0,2}"
    r"|basse|faible|reduite|baja|baixa|bassa|ridotta|reducida|reduzida|lage|lag|lav|niska|nisko|nizk\w{1,2}|matala"
    r"|dusuk|низк\w{1,2})"
)
_FULL_ADJECTIVE = (
    r"(?:full|routine|standard|std|normal\w{0,2}|regular|conventional|high|voll\w{0,2}|pleine|plena|piena|completa"
    r"|estandar|padrao|alta|haute|hoge|standaard|standart|стандартн\w{1,2})"
)
_DOSE_PHRASES: dict[Dose, re.Pattern[str]] = {
    "low": re.compile(
        rf"\b{_LOW_ADJECTIVE} ?{_DOSE}\b|(?<!s)(?<!fol)lowdose|ldct|\bндкт\b|[低微][剂劑線线]量|저선량"
    ),
    "full": re.compile(
        rf"\b{_FULL_ADJECTIVE} ?{_DOSE}\b|fulldose|\b[nsr]dct\b"
        r"|(?:常规|常規|标准|標準|通常|正常|全)[剂劑線]量|표준 ?선량"
    ),
}
_REVERSED_DOSE_PHRASES: dict[Dose, re.Pattern[str]] = {
    "low": re.compile(rf"\b{_DOSE} {_LOW_ADJECTIVE}\b"),
    "full": re.compile(rf"\b{_DOSE} {_FULL_ADJECTIVE}\b"),
}
_PERCENTAGE = r"(\d{1,3}(?:\.\d+)?) (?:%|pct|percent|perc|pc|prozent)"
_PERCENTAGE_BEFORE_DOSE = re.compile(
    rf"\b{_PERCENTAGE} (?:of (?:the )?(?:full |routine |standard )?)?{_DOSE}\b"
)
_PERCENTAGE_AFTER_DOSE = re.compile(rf"\b{_DOSE} {_PERCENTAGE}")
_FRACTION_OF_DOSE = re.compile(rf"\b1 / (?:[2-9]|\d\d) (?:th )?{_DOSE}\b")
_NEGATED_LOW_DOSE = re.compile(r"\b(?:non|not|no) (?:low ?dose|ldct|ld)\b")
_INITIALS: dict[Dose, re.Pattern[str]] = {
    "low": re.compile(r"\b(?:[uv]?ld|qd|quarter|ultra ?low)\b(?! (?:k v|kv|kev|ke v|pitch))"),
    "full": re.compile(r"\b(?:fd|nd)\b"),
}
# A bare adjective qualifies the next word if there is one, as in "Low Neck", "low kV" and "full body".
_NEUTRAL_WORD = (
    r"(?:\d|(?:ct|mm|images?|imgs?|dicom|dcm|ima|data|series|scans?|sharp|soft|train|test|val|and|vs)\b)"
)
_OTHER_QUANTITY = r"(?<!kv )(?<!k v )(?<!kvp )(?<!energy )(?<!\bde )(?<!pitch )(?<!bladder )"
_BARE_ADJECTIVES: dict[Dose, re.Pattern[str]] = {
    dose: re.compile(rf"{_OTHER_QUANTITY}\b{dose}(?=$| {_NEUTRAL_WORD}| [a-z] \d)(?! \d+ k ?e? ?v)")
    for dose in ("low", "full")
}
_PROTOCOL_WORDS: dict[Dose, re.Pattern[str]] = {
    "low": re.compile(
        r"\b(?:screening|lung ?(?:cancer )?screen|lcs|nlst|depistage|cribado|rastreio|rastreamento|\w*fruherkennung"
        r"|скрининг\w*)\b|筛查|篩檢|検診"
    ),
    "full": re.compile(r"\broutine\b"),
}
_COLLECTION = re.compile(r"\b(?:projection|challenge|collection)\b")
_RECONSTRUCTION = re.compile(
    r"(?:\b(?P<before>\d{1,3}) % )?\b(?P<name>w?fbp|a ?si ?r(?: v)?|i ?dose|imr|aidr(?: 3 d)?|ai ?ce|safire|admire|qir"
    r"|dlir|true ?fidelity|veo|mbir|karl|iterative?|ir)\b"
    r"(?: (?P<after>\d{1,3}(?![.\d]| mm)|low|medium|high|mild|standard|strong|[lmh])\b(?! dose))?"
)


class DoseLabel(NamedTuple):
    dose: Dose
    source: Literal["rule", "description", "folder", "lower-dose", "sinogram", "assumed", "pair", "noise"]
    """With "pair", the comparison with another series decided; with "noise", the series' own noise did."""

    @property
    def is_fixed(self) -> bool:
        """Whether the label stands whatever the pixels show."""
        return self.source in ("rule", "lower-dose", "sinogram")


def label_dose(description: str, directory_names: Sequence[str]) -> DoseLabel:
    """Return the dose that the names suggest. `directory_names` runs from the data directory down to the file's.

    A stated dose ("low dose", "25% dose", "QD") overrides a protocol's name ("routine", "screening"). Within each
    of these, `description` comes first, and then the nearest directory.
    """
    for parse_name in (_parse_stated_dose, _parse_protocol_dose):
        if dose := parse_name(description):
            return DoseLabel(dose, "description")
        for directory_name in reversed(directory_names):
            if dose := parse_name(directory_name):
                return DoseLabel(dose, "folder")
    return DoseLabel("full", "assumed")


@lru_cache(maxsize=4096)
def parse_reconstruction(description: str) -> tuple[str, str]:
    """Return the algorithm and the strength that `description` names, such as ("asir", "40"); each may be empty."""
    text = _PERCENTAGE_BEFORE_DOSE.sub("dose", _normalise_name(description))
    if match := _RECONSTRUCTION.search(text):
        name = match["name"].replace(" ", "").removeprefix("w")
        return name, "" if name == "fbp" else match["before"] or match["after"] or ""
    return "", ""


@lru_cache(maxsize=4096)
def _parse_stated_dose(name: str) -> Dose | None:
    text = _normalise_name(name)
    if _COLLECTION.search(text):
        return None
    text = _NEGATED_LOW_DOSE.sub("full dose", text)
    if _FRACTION_OF_DOSE.search(text):
        return "low"
    # The strength of an iterative reconstruction is a percentage too, as in "FULL DOSE 40% ASIR".
    without_reconstruction = _RECONSTRUCTION.sub("recon", text)
    if match := _PERCENTAGE_BEFORE_DOSE.search(without_reconstruction):
        return _classify_percentage(float(match[1]))
    if doses := _find_doses(_DOSE_PHRASES, text):
        return doses[0] if len(doses) == 1 else None
    if match := _PERCENTAGE_BEFORE_DOSE.search(text) or _PERCENTAGE_AFTER_DOSE.search(without_reconstruction):
        return _classify_percentage(float(match[1]))
    for patterns in (_REVERSED_DOSE_PHRASES, _INITIALS, _BARE_ADJECTIVES):
        if doses := _find_doses(patterns, without_reconstruction):
            return doses[0] if len(doses) == 1 else None
    return None


@lru_cache(maxsize=4096)
def _parse_protocol_dose(name: str) -> Dose | None:
    text = _normalise_name(name)
    doses = [] if _COLLECTION.search(text) else _find_doses(_PROTOCOL_WORDS, text)
    return doses[0] if doses else None


def _find_doses(patterns: dict[Dose, re.Pattern[str]], text: str) -> list[Dose]:
    return [dose for dose, pattern in patterns.items() if pattern.search(text)]


def _classify_percentage(percentage: float) -> Dose:
    return "low" if percentage <= 100 * _MAX_LOW_DOSE_FRACTION else "full"


def _normalise_name(name: str) -> str:
    """Return the words, numbers, `%` and `/` of `name` in lower case, without accents, separated by spaces."""
    decomposed = unicodedata.normalize("NFKD", name[:_MAX_NAME_LENGTH]).replace("\N{FRACTION SLASH}", "/")
    unaccented = unicodedata.normalize(
        "NFC", "".join(char for char in decomposed if not unicodedata.combining(char))
    )
    separated = _TOKEN_BOUNDARY.sub(" ", re.sub(r"(?<=\d)(?:nd|ND)\b", "", unaccented.replace("_", " ")))
    return " ".join(re.findall(r"\d+(?:\.\d+)?|[^\W\d]+|%|(?<=\d)/(?=\d)", separated.casefold()))
