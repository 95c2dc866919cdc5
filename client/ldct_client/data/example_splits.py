"""Deal a site's examples to training, validation and test, so that no two of them show the same anatomy."""

import math
from collections import defaultdict
from collections.abc import Mapping
from itertools import chain, zip_longest
from typing import Literal, NamedTuple

from ldct_client.data.example_ref import Entry
from ldct_client.data.patient_splits import Split
from ldct_core.deterministic import digest
from ldct_models.data.kinds import DataKind

HeldOutBy = Literal["patients", "slices", "none"]

MAX_VALIDATION_SLICES = 32
MAX_TEST_SLICES = 48

_HELD_OUT_SHARE = 0.1
_HELD_OUT_BLOCKS = 3


class Allocation(NamedTuple):
    train: dict[DataKind, list[Entry]]
    validation: list[Entry]
    test: list[Entry]
    held_out: HeldOutBy


def allocate(
    entries: Mapping[DataKind, list[Entry]], splits: Mapping[str, Split], scored_on: DataKind, *, trains: bool
) -> Allocation:
    """Validation and test get examples of the kind `scored_on`."""

    def of(kind: DataKind, *wanted: Split) -> list[Entry]:
        return [entry for entry in entries[kind] if splits[entry.patient] in wanted]

    train = {kind: of(kind, "train") for kind in entries} if trains else {}
    validation = of(scored_on, "validation") if trains else of(scored_on, "train", "validation")
    held_out: HeldOutBy = "patients"
    if not validation and train.get(scored_on):
        rest, validation = _hold_out_slices(train, scored_on)
        if rest[scored_on]:
            train, held_out = rest, "slices"
        else:
            validation = []
    return Allocation(
        {kind: kept for kind, kept in train.items() if kept},
        sorted(validation, key=lambda entry: lot(entry, 0))[:MAX_VALIDATION_SLICES],
        _from_each_patient_in_turn(of(scored_on, "test"))[:MAX_TEST_SLICES],
        held_out if validation else "none",
    )


def lot(entry: Entry, seed: int) -> bytes:
    """Sorting by this shuffles."""
    first = entry.frames[0]
    return digest((seed, first.sop_uid, first.number, first.position_mm))


def _from_each_patient_in_turn(entries: list[Entry]) -> list[Entry]:
    by_patient = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: lot(entry, 0)):
        by_patient[entry.patient].append(entry)
    return [entry for entry in chain.from_iterable(zip_longest(*by_patient.values())) if entry]


def _hold_out_slices(
    train: Mapping[DataKind, list[Entry]], scored_on: DataKind
) -> tuple[dict[DataKind, list[Entry]], list[Entry]]:
    """Hold out a few blocks by position, so that no other kernel or overlapping slice shows the same anatomy."""
    patient = min(entry.patient for entry in train[scored_on])
    own = [entry for entry in train[scored_on] if entry.patient == patient]
    positions = sorted({_heights_mm(entry)[0] for entry in own})
    count = max(1, round(_HELD_OUT_SHARE * len(positions)))
    blocks = min(_HELD_OUT_BLOCKS, math.ceil(count / 4))
    length = count // blocks
    starts = [(2 * block + 1) * len(positions) // (2 * blocks) - length // 2 for block in range(blocks)]
    spans = [(positions[start], positions[start + length - 1]) for start in starts]
    validation = [
        entry for entry in own if any(first <= _heights_mm(entry)[0] <= last for first, last in spans)
    ]
    shown = {height for entry in validation for height in _heights_mm(entry)}
    reach_mm = max(max(entry.frames[0].acquisition.thickness_mm or 5 for entry in own) - 0.01, 0)

    def is_clear(entry: Entry) -> bool:
        return entry.patient != patient or all(
            abs(height - other) > reach_mm for height in _heights_mm(entry) for other in shown
        )

    return {kind: list(filter(is_clear, entries)) for kind, entries in train.items()}, validation


def _heights_mm(entry: Entry) -> list[float]:
    return [frame.position_mm[2] for frame in entry.frames]
