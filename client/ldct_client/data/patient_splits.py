"""Train, validation and test splits by patient. A patient who has a split keeps it."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal, get_args

from ldct_core.deterministic import digest
from ldct_imaging.archive.patients.spelling import normalise_id
from ldct_imaging.archive.scan import Archive

Split = Literal["train", "validation", "test"]

_PRECEDENCE: tuple[Split, ...] = get_args(Split)
"""Of a merged patient's splits the first applies: data that shaped or selected a model cannot test one."""
_HELD_OUT_FRACTION = 0.1
_MIN_PATIENT_COUNTS: dict[Split, int] = {"validation": 2, "test": 5}


def extend_splits(archive: Archive, known: Mapping[str, Split]) -> dict[str, Split]:
    """Return the split of each trainable patient in `archive`, under each of the patient's names.

    A patient inherits from `known`, by any current or earlier name. The others fill the held-out fractions of
    each kind of patient separately, since a site may have pairs for only a few.
    """
    usable = archive.usable
    kinds = {series.patient: "full" for series in usable}
    kinds |= {series.patient: "low" for series in usable if series.label.dose == "low"}
    kinds |= {series.patient: "sinograms" for series in usable if series.acquisition.sinogram}
    kinds |= {pair.low.patient: "paired" for pair in archive.pairs}
    identities = {series.patient: series.identity for series in usable}
    current_names = {name for series in archive.series for name in series.identity.own_names}
    # A patient who is exported again may have lost an issuer, or be spelt another way.
    absent_splits: dict[str, list[Split]] = {}
    for name in known.keys() - current_names:
        absent_splits.setdefault(_normalise_without_issuer(name), []).append(known[name])

    splits: dict[str, Split] = {}
    for patient, identity in identities.items():
        inherited = [known[name] for name in identity.own_names | identity.legacy_names if name in known]
        inherited = inherited or absent_splits.get(_normalise_without_issuer(patient), [])
        if inherited:
            splits[patient] = min(inherited, key=_PRECEDENCE.index)
    for kind in set(kinds.values()):
        patients = [patient for patient in kinds if kinds[patient] == kind]
        counts = Counter(splits[patient] for patient in patients if patient in splits)
        for patient in sorted((patient for patient in patients if patient not in splits), key=digest):
            splits[patient] = _choose_split(counts, len(patients))
            counts[splits[patient]] += 1
    return {
        name: split for patient, split in splits.items() for name in identities[patient].own_names
    } | splits


def _normalise_without_issuer(name: str) -> str:
    issuer, _, patient_id = name.partition("/")
    return normalise_id(name if issuer.isdigit() else patient_id or name)


def _choose_split(counts: Counter[Split], patient_count: int) -> Split:
    if counts["train"]:
        target_count = max(1, round(_HELD_OUT_FRACTION * patient_count))
        for split, min_patient_count in _MIN_PATIENT_COUNTS.items():
            if patient_count >= min_patient_count and counts[split] < target_count:
                return split
    return "train"
