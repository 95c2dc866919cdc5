"""The slices that one job uses at this site, fixed when the job begins."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, Literal, Self

from ldct_client.data.catalogue import Catalogue
from ldct_client.data.example_ref import Entry, form_of
from ldct_client.data.example_splits import HeldOutBy, allocate, lot
from ldct_client.federation.errors import AbsentError
from ldct_core.atomic_files import write_file
from ldct_core.settings import Settings, require_format
from ldct_imaging.acquisition.classification import compute_scan_range
from ldct_imaging.acquisition.scan_range import ScanRange
from ldct_imaging.archive.patients.disjoint_sets import DisjointSets
from ldct_imaging.archive.patients.opt_outs import Alias, get_opt_out_index, list_header_aliases
from ldct_imaging.archive.scan import Archive
from ldct_imaging.dicom.patient_header import PatientHeader
from ldct_models.data.kinds import REFERENCES, DataKind, Reference, pools
from ldct_models.methods import METHODS, OBJECTIVES
from ldct_models.training.weighting import choose_objectives
from ldct_protocol.schemas.exclusion_reason import Absence
from ldct_protocol.schemas.job import Job, Role

WORKING_SLICES = 512
"""A round draws its patches from this many slices of each kind, which bounds memory whatever the archive's size."""

_PATCHES_FROM_A_SLICE = 32
_PRIVATE_SLICES_A_PATIENT = 16


class Snapshot(Settings):
    format_version: Literal[4] = 4
    objectives: dict[str, int]
    """With the slices that each brings. Empty where the site only evaluates."""
    train: dict[DataKind, list[Entry]]
    """Shuffled, and only as many as the job can reach."""
    reference: Reference
    validation: list[Entry]
    test: list[Entry]
    held_out: HeldOutBy
    scans: ScanRange
    aliases: dict[str, list[Alias]]
    """By patient: what an opt-out entry is matched against."""
    seed: int
    """From the data rather than the site's name, so that a simulation draws the batches of the real site."""
    reconciled_with: str = ""
    """A digest of the catalogue's state and the opt-out list when the patients were last checked against them."""

    @classmethod
    def take(cls, catalogue: Catalogue, job: Job, role: Role) -> Self:
        """Raises `AbsentError` where the data allows no part in the job."""
        archive, found = catalogue.archive, pools(catalogue.archive, job.task)
        mixing = archive.mixing if job.task == "material-pair" else None
        entries = {
            kind: [
                Entry(series.patient, one, form_of(kind), mixing, job.views)
                for series, examples in pool
                for one in examples
            ]
            for kind, pool in found.items()
        }
        scored_on = next((kind for kind in REFERENCES if kind in entries), None)
        if scored_on is None:
            raise AbsentError(Absence.NO_DATA)
        if job.protection.privacy:
            return cls._private(catalogue, entries, job, role)
        train, validation, test, held_out = allocate(
            entries, catalogue.splits, scored_on, trains=not role.evaluate_only
        )
        objectives = {} if role.evaluate_only else _choose(job, role, train)
        reach = WORKING_SLICES + job.rounds * _advance(job, WORKING_SLICES)
        train = {
            kind: sorted(train[kind], key=lambda entry: lot(entry, job.seed))[:reach]
            for name in objectives
            for kind in OBJECTIVES[name].needs
        }
        trained = [entry for entries in train.values() for entry in entries]
        return cls(
            objectives=objectives,
            train=train,
            reference=REFERENCES[scored_on],
            validation=validation,
            test=test,
            held_out=held_out,
            scans=compute_scan_range(entry.frames[0] for entry in trained),
            aliases=_aliases(catalogue, trained + validation + test),
            seed=int.from_bytes(lot(trained[0], job.seed)[:8]) if trained else 0,
        )

    @classmethod
    def _private(
        cls, catalogue: Catalogue, entries: Mapping[DataKind, list[Entry]], job: Job, role: Role
    ) -> Self:
        """Each training patient's slices are chosen by themselves. Nothing that the site tells depends on them."""
        objectives = [
            one
            for one in METHODS[job.method].objectives
            if one.is_by_patient and role.objective in (None, one.name)
        ]
        chosen: dict[str, tuple[DataKind, list[Entry]]] = {}
        for kind in (objective.needs[0] for objective in objectives):
            for entry in sorted(entries.get(kind, []), key=lambda entry: lot(entry, job.seed)):
                if catalogue.splits[entry.patient] == "train":
                    best, own = chosen.setdefault(entry.patient, (kind, []))
                    if best == kind and len(own) < _PRIVATE_SLICES_A_PATIENT:
                        own.append(entry)
        if role.evaluate_only or not chosen:
            raise AbsentError(Absence.EVALUATES_ONLY if role.evaluate_only else Absence.NO_DATA)
        train: dict[DataKind, list[Entry]] = defaultdict(list)
        for kind, own in chosen.values():
            train[kind] += own
        return cls(
            objectives={objective.name: 1 for objective in objectives},
            train=train,
            reference="full dose",
            validation=[],
            test=[],
            held_out="none",
            scans=ScanRange(),
            aliases=_aliases(catalogue, [own[0] for _, own in chosen.values()]),
            seed=0,
        )

    @classmethod
    def pooled(cls, snapshots: Sequence[Self], job: Job) -> Self:
        """As if one site held the training slices of all of these."""
        objectives: Counter[str] = Counter()
        train: dict[DataKind, list[Entry]] = defaultdict(list)
        for snapshot in snapshots:
            objectives.update(snapshot.objectives)
            for kind, entries in snapshot.train.items():
                train[kind] += entries
        shuffled = {
            kind: sorted(entries, key=lambda entry: lot(entry, job.seed)) for kind, entries in train.items()
        }
        changes = {
            "objectives": dict(objectives),
            "train": shuffled,
            "validation": [],
            "test": [],
            "seed": job.seed,
        }
        return snapshots[0].model_copy(update=changes)

    @classmethod
    def load(cls, path: Path) -> Self:
        values = json.loads(path.read_bytes())
        require_format(values, 4, source=path)
        version = values["format_version"]
        if version == 1:
            values = _from_format_1(values)
        if version == 4:
            return cls.checked(values, source=path)
        # Earlier formats hold lower-case texts of unknown kind. The frames have the original IDs and names.
        aliases = {
            patient: {Alias("directory", text) for text in texts}
            for patient, texts in values["aliases"].items()
        }
        snapshot = cls.checked(values | {"format_version": 4, "aliases": {}}, source=path)
        for entry in snapshot.list_entries():
            for frame in entry.frames:
                aliases[entry.patient] |= list_header_aliases(
                    PatientHeader.from_acquisition(frame.acquisition)
                )
        return snapshot.model_copy(update={"aliases": {name: sorted(aliases[name]) for name in aliases}})

    def save(self, path: Path) -> None:
        write_file(path, json.dumps(self.model_dump()).encode())  # json copes with paths that are not Unicode

    @property
    def training_patients(self) -> int:
        trained = self.train.values() if self.objectives else ()
        return len({entry.patient for entries in trained for entry in entries})

    def without(self, opt_out: Sequence[str]) -> Self:
        """Return a copy without the patients that the entries of `opt_out` match."""
        index = get_opt_out_index(tuple(opt_out))
        opted_out = {patient for patient, aliases in self.aliases.items() if index.find_entries(aliases)}
        return self._map_entries(lambda entry: None if entry.patient in opted_out else entry)

    def list_entries(self) -> list[Entry]:
        return [*chain.from_iterable(self.train.values()), *self.validation, *self.test]

    def reconcile_patients(self, archive: Archive) -> Self:
        """Return a copy in which patients whom `archive` has merged are one, with all their aliases.

        A merged patient stays in the first of training, validation and test that has any part of them.
        """
        identities = {frame.path: series.identity for series in archive.series for frame in series.frames}
        patients = DisjointSets[object]()
        links = {
            (entry.patient, identities[frame.path])
            for entry in self.list_entries()
            for frame in entry.frames
            if frame.path in identities
        }
        aliases = {patient: set(patient_aliases) for patient, patient_aliases in self.aliases.items()}
        for patient, identity in links:
            patients.merge_sets([patient, identity])
            aliases[patient] |= identity.aliases
        trained = {entry.patient for entries in self.train.values() for entry in entries}
        validated = {entry.patient for entry in self.validation}
        new_names: dict[str, str] = {}
        merged_aliases = {}
        dropped: set[str] = set()
        for members in patients.partition_items(sorted(aliases)):
            names = set(map(str, members))
            new_names.update(dict.fromkeys(names, min(names)))
            merged_aliases[min(names)] = sorted(set().union(*(aliases[name] for name in names)))
            if len(names) > 1:
                dropped |= names if names & trained else names - validated if names & validated else set()
        held_out = {
            "validation": [entry for entry in self.validation if entry.patient not in dropped],
            "test": [entry for entry in self.test if entry.patient not in dropped],
        }
        return self.model_copy(update={"aliases": merged_aliases, **held_out})._map_entries(
            lambda entry: entry._replace(patient=new_names[entry.patient])
        )

    def _map_entries(self, transform: Callable[[Entry], Entry | None]) -> Self:
        """Return a copy with `transform` applied to every entry. A result of None removes the entry."""

        def transform_all(entries: list[Entry]) -> list[Entry]:
            return list(filter(None, map(transform, entries)))

        train = {kind: transform_all(entries) for kind, entries in self.train.items()}
        return self.model_copy(
            update={
                "train": train,
                "validation": transform_all(self.validation),
                "test": transform_all(self.test),
            }
        )

    def working_set(self, job: Job, number: int, room: int) -> dict[DataKind, list[Entry]]:
        """The slices of round `number`: a window that slides through each kind. Together they fit in `room`."""
        # A quarter of the room is for the slices that come next.
        size = min(WORKING_SLICES, max(1, room * 3 // 4 // max(len(self.train), 1)))
        start = (number - 1) * _advance(job, size)
        return {
            kind: entries
            if len(entries) <= size
            else [entries[(start + at) % len(entries)] for at in range(size)]
            for kind, entries in self.train.items()
        }


def _aliases(catalogue: Catalogue, entries: Sequence[Entry]) -> dict[str, list[Alias]]:
    aliases = {series.patient: series.identity.aliases for series in catalogue.archive.series}
    return {patient: sorted(aliases[patient]) for patient in {entry.patient for entry in entries}}


def _choose(job: Job, role: Role, train: Mapping[DataKind, list[Entry]]) -> dict[str, int]:
    method = METHODS[job.method]
    allowed = [one for one in method.allowed_by(train) if role.objective in (None, one.name)]
    if not allowed:
        raise AbsentError(Absence.PINNED if role.objective else Absence.NO_DATA)
    examples = {kind: [entry.frames for entry in entries] for kind, entries in train.items()}
    return choose_objectives(allowed if method.mixes else allowed[:1], examples)


def _advance(job: Job, size: int) -> int:
    """New slices in each round: enough to keep patches fresh, few enough to decode while the round trains."""
    return max(
        1, min(math.ceil(job.local_steps * job.training.batch_size / _PATCHES_FROM_A_SLICE), size // 4)
    )


def _from_format_1(values: dict[str, Any]) -> dict[str, Any]:
    objective = values.pop("objective")
    (kind,) = OBJECTIVES[objective].needs
    train, validation = (
        [[*entry, form_of(kind)] for entry in values[part]] for part in ("train", "validation")
    )
    objectives = {objective: values.pop("slices")}
    changes = {"train": {kind: train}, "validation": validation, "test": [], "reference": REFERENCES[kind]}
    return values | changes | {"objectives": objectives}
