"""Decide from headers and paths which files show one patient.

Doubtful cases are merged and noted, because a patient who is split in two leaks from training into test.
IDs and UIDs join first. Names and directories then apply only to files that those left without an ID.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import get_args

from ldct_imaging.archive.patients.disjoint_sets import DisjointSets
from ldct_imaging.archive.patients.identity import Identity
from ldct_imaging.archive.patients.naming import (
    MIN_COLLECTION_SIZE,
    YEAR,
    DirectoryNames,
    IdentitySource,
    clean_header_value,
    compute_legacy_name,
    is_numbered_patient,
)
from ldct_imaging.archive.patients.opt_outs import Alias, OptOutIndex, list_header_aliases
from ldct_imaging.archive.patients.spelling import contains_digit, normalise_id, normalise_name, split_tokens
from ldct_imaging.dicom.frames import Frame
from ldct_imaging.dicom.patient_header import PatientHeader

SOURCE_PRIORITY: tuple[IdentitySource, ...] = get_args(IdentitySource)

_MIN_UID_DIGIT_COUNT = 10
"""A registered root and a unique suffix take more digits than this; `1.2.3` is a constant."""
_MAX_PATIENTS_PER_STUDY = 2
"""An ID may be corrected once during a study. A study UID with more IDs is a constant."""
_MAX_NAMESAKE_COUNT = 3
"""A name that more patients share is a constant."""
_MAX_DIRECTORIES_PER_STUDY = 40
_MAX_IDS_PER_DIRECTORY = 10
"""One patient's directory may hold several IDs, if an anonymiser generates one for each study."""
_MIN_LINKING_DIGIT_COUNT = 5
_SHORT_NUMBER = re.compile(r"\d{1,4}")


class FileGroup:
    """The frames of one acquisition in one directory, and what they say about their patient."""

    def __init__(self, frames: list[Frame], directory_names: DirectoryNames, directory_index: int) -> None:
        """`directory_index` is that of the patient's directory in `directory_names`, or 0 if there is none."""
        self.frames = frames
        self.directory_names = directory_names
        self.acquisition = frames[0].acquisition
        self.patient_id = clean_header_value(self.acquisition.patient_id)
        self.patient_name = clean_header_value(self.acquisition.patient_name)
        self.directory_index = directory_index
        directory_name = directory_names[self.directory_index]
        self.directory_label = clean_header_value(directory_name) or directory_name
        self.notes: set[str] = set()

    @property
    def id_key(self) -> str:
        return normalise_id(self.patient_id)

    @property
    def name_keys(self) -> frozenset[str]:
        return normalise_name(self.patient_name)

    @property
    def numbered_directory_key(self) -> str:
        return normalise_id(self.directory_label) if is_numbered_patient(self.directory_label) else ""

    @property
    def qualified_id(self) -> str:
        issuer = self.acquisition.issuer
        return f"{issuer}/{self.patient_id}" if issuer else self.patient_id

    @property
    def source(self) -> IdentitySource:
        if self.patient_id:
            return "id"
        if self.patient_name:
            return "name"
        return "folder" if self.directory_index else "ambiguous"

    @property
    def label(self) -> str:
        return self.patient_id or self.patient_name or self.directory_label


_Patients = DisjointSets[FileGroup]


def resolve_identities(groups: Sequence[FileGroup], opt_outs: OptOutIndex) -> dict[FileGroup, Identity]:
    """Return the identity of each of `groups`, marked as opted out if it matches `opt_outs`."""
    patients = _Patients()
    _discard_constant_labels(groups)
    _join_by_uids(groups, patients)
    _join_by_ids(groups, patients)
    _join_by_related_ids(groups, patients)
    _join_by_names(groups, patients)
    _join_by_directories(groups, patients)
    return _create_identities(groups, patients, opt_outs)


def is_plausible_uid(uid: str) -> bool:
    return sum(map(str.isalnum, uid)) >= _MIN_UID_DIGIT_COUNT and len(set(uid) - {"."}) > 1


def _index_groups[Key: Hashable](
    groups: Iterable[FileGroup], get_keys: Callable[[FileGroup], Iterable[Key]]
) -> dict[Key, list[FileGroup]]:
    """Return `groups` under each of their non-empty keys."""
    index: dict[Key, list[FileGroup]] = defaultdict(list)
    for group in groups:
        for key in get_keys(group):
            if key:
                index[key].append(group)
    return dict(index)


def _add_note(groups: Iterable[FileGroup], note: str) -> None:
    for group in groups:
        group.notes.add(note)


def _discard_constant_labels(groups: Sequence[FileGroup]) -> None:
    """Find placeholders that no list has: one word, or the only label, for evidently different patients."""
    labelled = [group for group in groups if group.source in ("id", "name")]
    groups_by_label = _index_groups(labelled, lambda group: [normalise_id(group.label)])
    for key, members in groups_by_label.items():
        study_count = len({group.acquisition.study_uid for group in members})
        if study_count < 2:
            continue
        names = {group.name_keys: group.patient_name for group in members if group.patient_name}
        other_names = [name for name in names.values() if normalise_id(name) != key]
        has_many_names = len(other_names) >= _MAX_NAMESAKE_COUNT and not _have_common_token(other_names)
        numbered_directory_count = len({group.numbered_directory_key for group in members} - {""})
        has_many_directories = numbered_directory_count > 1
        directory_count = len({group.directory_label for group in members})
        # A name of several words is more likely a person's, whatever the directories say.
        is_word = key.isalpha() or (not contains_digit(key) and all(group.patient_id for group in members))
        is_constant = is_word and (has_many_names or (has_many_directories and not other_names))
        if len(groups_by_label) == 1 and study_count >= MIN_COLLECTION_SIZE:
            if other_names:
                is_constant |= has_many_names and len(other_names) >= MIN_COLLECTION_SIZE
            else:
                is_constant |= (
                    directory_count if is_word else numbered_directory_count
                ) >= MIN_COLLECTION_SIZE
        if is_constant:
            for group in members:
                group.patient_id = ""
                if normalise_id(group.patient_name) == key:
                    group.patient_name = ""
        elif has_many_names or has_many_directories:
            _add_note(
                members, "may be several patients, since names or directories differ under one ID or name"
            )
        elif (is_word and directory_count > 1) or min(directory_count, study_count) > _MAX_IDS_PER_DIRECTORY:
            _add_note(members, "may be several patients, if this ID or name is a placeholder")


def _have_common_token(names: Sequence[str]) -> bool:
    return bool(set.intersection(*(set(split_tokens(name)) for name in names)))


def _join_by_uids(groups: Sequence[FileGroup], patients: _Patients) -> None:
    for uid, members in _index_groups(groups, lambda group: [group.acquisition.study_uid]).items():
        claims = _index_claims(members)
        if _is_constant_study(uid, members, list(claims.values())):
            if len(claims) > 1:
                _add_note(members, "share a constant StudyInstanceUID, which is ignored")
            continue
        patients.merge_sets(members)
        if len({group.id_key for group in members} - {""}) > 1:
            _add_note(members, "have several IDs, joined by a shared study")
    for uid, members in _index_groups(groups, lambda group: [group.acquisition.series_uid]).items():
        # Without an ID or a name, equal UIDs may have been computed from emptied headers.
        is_labelled = any(group.source in ("id", "name") for group in members)
        if len(members) > 1 and is_labelled and is_plausible_uid(uid) and len(_index_claims(members)) == 1:
            study_uids = {group.acquisition.study_uid for group in members} - {""}
            if len(study_uids) < 2 and not _has_many_directories(members):
                patients.merge_sets(members)


def _index_claims(groups: Sequence[FileGroup]) -> dict[str, list[FileGroup]]:
    """Return `groups` by the patient that they claim, using the strongest kind of label that any has."""
    without_id = [group for group in groups if not group.patient_id]
    by_name = _index_groups(without_id, lambda group: [min(group.name_keys, default="")])
    if len(by_name) > _MAX_PATIENTS_PER_STUDY:
        return by_name
    by_id = _index_groups(groups, lambda group: [group.id_key])
    return by_id or by_name or _index_groups(groups, lambda group: [group.numbered_directory_key])


def _has_many_directories(groups: Sequence[FileGroup]) -> bool:
    """Return whether unlabelled groups lie in too many patient directories to be one study."""
    unlabelled = [group for group in groups if group.source == "folder"]
    numbered_keys = {group.numbered_directory_key for group in unlabelled} - {""}
    directory_labels = {group.directory_label for group in unlabelled if len(group.frames) > 1}
    return len(numbered_keys) > _MAX_PATIENTS_PER_STUDY or len(directory_labels) > _MAX_DIRECTORIES_PER_STUDY


def _is_constant_study(uid: str, members: list[FileGroup], claims: list[list[FileGroup]]) -> bool:
    if not is_plausible_uid(uid) or len(claims) > _MAX_PATIENTS_PER_STUDY or _has_many_directories(members):
        return True
    return len(claims) == 2 and _have_reused_uids(*claims)


def _have_reused_uids(first: list[FileGroup], second: list[FileGroup]) -> bool:
    """Return whether the two lists hold different images under one series UID or instance UID."""
    contents: dict[tuple[str, int], Frame] = {}
    for frame in (frame for group in first for frame in group.frames):
        contents.setdefault((frame.sop_uid, frame.number), frame)
    has_copies = False
    for frame in (frame for group in second for frame in group.frames):
        if original := contents.get((frame.sop_uid, frame.number)):
            checksums = {original.checksum, frame.checksum} - {None}
            if original.position_mm != frame.position_mm or len(checksums) > 1:
                return True
            has_copies = True
    directories = {group.acquisition.series_uid: group.directory_names for group in first}
    return not has_copies and any(
        directories.get(group.acquisition.series_uid, group.directory_names) != group.directory_names
        for group in second
    )


def _join_by_ids(groups: Sequence[FileGroup], patients: _Patients) -> None:
    """Equal IDs join unless their issuers differ. An absent issuer contradicts nothing."""
    id_keys_by_name = {
        name_key: {group.id_key for group in members} - {""}
        for name_key, members in _index_groups(groups, lambda group: group.name_keys).items()
    }
    for id_key, members in _index_groups(groups, lambda group: [group.id_key]).items():
        by_issuer = _index_groups(
            members, lambda group: [normalise_id(clean_header_value(group.acquisition.issuer))]
        )
        if len(by_issuer) < 2:
            patients.merge_sets(members)
            continue
        qualified = {group for same_issuer in by_issuer.values() for group in same_issuer}
        for same_issuer in by_issuer.values():
            patients.merge_sets(same_issuer)
        for name_key, namesakes in _index_groups(members, lambda group: group.name_keys).items():
            if name_key != id_key and len(id_keys_by_name[name_key]) == 1:
                patients.merge_sets(namesakes)
        roots = set(map(patients.find_root, qualified))
        if not roots.issuperset(map(patients.find_root, members)):
            patients.merge_sets(members)
            _add_note(members, "may be several patients, since one ID has several issuers and also none")


def _join_by_related_ids(groups: Sequence[FileGroup], patients: _Patients) -> None:
    """Join namesakes whose IDs have the same digits, or of whom one lists the other's ID as another ID.

    Two issuers may give one number to different people, so the number alone is no evidence.
    """

    def list_id_keys(group: FileGroup) -> set[str]:
        digits = re.sub(r"\D", "", group.patient_id).lstrip("0")
        other_ids = map(clean_header_value, group.acquisition.other_patient_ids)
        return {digits if len(digits) >= _MIN_LINKING_DIGIT_COUNT else "", *map(normalise_id, other_ids)}

    for namesakes in _index_groups(groups, lambda group: group.name_keys).values():
        if not 1 < len({group.id_key for group in namesakes}) <= _MAX_NAMESAKE_COUNT:
            continue
        for members in _index_groups(namesakes, lambda group: {group.id_key, *list_id_keys(group)}).values():
            if len({group.id_key for group in members}) > 1:
                patients.merge_sets(members)
                _add_note(members, "have several IDs, joined by their name and a shared number")


def _find_unresolved(
    groups: Sequence[FileGroup], patients: _Patients, sources: Sequence[IdentitySource]
) -> tuple[list[FileGroup], list[FileGroup]]:
    """Return the groups whose patient has no label from `sources`, and the other groups."""
    resolved_roots = {patients.find_root(group) for group in groups if group.source in sources}
    unresolved = [group for group in groups if patients.find_root(group) not in resolved_roots]
    resolved = [group for group in groups if patients.find_root(group) in resolved_roots]
    return unresolved, resolved


def _list_label_keys(group: FileGroup) -> set[str]:
    return {group.id_key, normalise_id(group.patient_name), *group.name_keys}


def _find_roots[Key](index: dict[Key, list[FileGroup]], patients: _Patients) -> dict[Key, set[FileGroup]]:
    return {key: set(map(patients.find_root, members)) for key, members in index.items()}


def _list_patient_paths(group: FileGroup) -> list[tuple[str, ...]]:
    """Return the paths from the group's own directory up to its patient's, or none if it has no such directory."""
    depths = range(len(group.directory_names), group.directory_index, -1) if group.directory_index else ()
    return [group.directory_names[:depth] for depth in depths]


def _join_by_names(groups: Sequence[FileGroup], patients: _Patients) -> None:
    unresolved, resolved = _find_unresolved(groups, patients, ["id"])
    named = [group for group in unresolved if group.patient_name]
    if not named:
        return
    roots_by_key = _find_roots(_index_groups(resolved, _list_label_keys), patients)
    roots_by_path = _find_roots(_index_groups(resolved, _list_patient_paths), patients)
    undecided = []
    for group in named:
        matches = [roots_by_key[key] for key in _list_label_keys(group) if key in roots_by_key]
        if any(len(roots) > _MAX_NAMESAKE_COUNT for roots in matches):
            group.patient_name = ""
            continue
        candidates = set().union(*matches)
        neighbours = [candidates & roots_by_path.get(path, set()) for path in _list_patient_paths(group)]
        candidates = next(filter(None, neighbours), candidates)
        patients.merge_sets([*candidates, group])
        if len(candidates) > 1:
            group.notes.add("may be several patients, since a series without an ID has the name of each")
        elif not candidates:
            undecided.append(group)
    for namesakes in _index_groups(undecided, _list_label_keys).values():
        patients.merge_sets(namesakes)


def _join_by_directories(groups: Sequence[FileGroup], patients: _Patients) -> None:
    unresolved, resolved = _find_unresolved(groups, patients, ["id", "name"])
    if not unresolved:
        return
    roots_by_key = _find_roots(_index_groups(resolved, _list_label_keys), patients)
    roots_by_path = _find_roots(_index_groups(resolved, _list_patient_paths), patients)
    undecided = []
    for group in unresolved:
        matches = [roots_by_path.get(path, set()) for path in _list_patient_paths(group)]
        matches.append(roots_by_key.get(normalise_id(group.directory_label), set()))
        if unique_match := next((roots for roots in matches if len(roots) == 1), None):
            patients.merge_sets([*unique_match, group])
        else:
            undecided.append(group)
            if any(matches):
                group.notes.add("have no ID or name, and may be any of the patients in the same directory")
    for members in _index_groups(undecided, lambda group: [(normalise_id(group.directory_label),)]).values():
        patients.merge_sets(members)


def _create_identities(
    groups: Sequence[FileGroup], patients: _Patients, opt_outs: OptOutIndex
) -> dict[FileGroup, Identity]:
    roots_by_id = _find_roots(_index_groups(groups, lambda group: [group.id_key]), patients)

    def get_patient_name(group: FileGroup) -> str:
        return group.qualified_id if len(roots_by_id.get(group.id_key, ())) > 1 else group.label

    def get_priority(group: FileGroup) -> tuple[int, bool, str]:
        return SOURCE_PRIORITY.index(group.source), not group.acquisition.issuer, group.label

    representatives = [min(members, key=get_priority) for members in patients.partition_items(groups)]
    for namesakes in _index_groups(representatives, lambda group: [get_patient_name(group)]).values():
        patients.merge_sets(namesakes)
    partition = patients.partition_items(groups)
    identities = {}
    for members, aliases in zip(partition, _list_aliases(partition), strict=True):
        representative = min(members, key=get_priority)
        own_names = {get_patient_name(representative)}
        for group in members:
            if group.source == "id":
                own_names.update((group.qualified_id, get_patient_name(group)))
            elif group.source == representative.source:
                own_names.add(group.label)
        if representative.source == "folder" and representative.numbered_directory_key:
            aliases.add(Alias("id", split_tokens(representative.label)[-1]))
        identity = Identity(
            patient=get_patient_name(representative),
            source=representative.source,
            own_names=frozenset(own_names),
            legacy_names=frozenset(
                compute_legacy_name(group.acquisition, group.directory_names) for group in members
            ),
            aliases=frozenset(aliases),
            notes=frozenset(note for group in members for note in group.notes),
            opted_out=bool(opt_outs.find_entries(aliases)),
        )
        identities.update(dict.fromkeys(members, identity))
    return identities


def _list_aliases(partition: list[list[FileGroup]]) -> list[set[Alias]]:
    """Return each patient's aliases, with those marked that label a collection rather than a patient."""
    aliases_by_patient = _list_directory_aliases(partition)
    for members, aliases in zip(partition, aliases_by_patient, strict=True):
        for group in members:
            aliases |= list_header_aliases(PatientHeader.from_acquisition(group.acquisition))
    patient_counts = Counter(alias for aliases in aliases_by_patient for alias in aliases)
    shared_aliases = {
        alias
        for alias, count in patient_counts.items()
        if count > max(2, len(partition) / 2)
        or (alias.kind == "directory" and count > _MAX_IDS_PER_DIRECTORY)
    }
    return [
        {alias._replace(is_shared=True) if alias in shared_aliases else alias for alias in aliases}
        for aliases in aliases_by_patient
    ]


def _list_directory_aliases(partition: list[list[FileGroup]]) -> list[set[Alias]]:
    """Return each patient's directory names, except short numbers that evidently number series or studies."""
    paths_by_patient = [
        {
            group.directory_names[:depth]
            for group in members
            for depth in range(1, len(group.directory_names) + 1)
        }
        for members in partition
    ]
    patient_counts = Counter(path for paths in paths_by_patient for path in paths)
    name_counts = Counter(name for paths in paths_by_patient for name in {path[-1] for path in paths})

    def is_alias(path: tuple[str, ...], label_keys: set[str]) -> bool:
        if len(path) <= 2 or not _SHORT_NUMBER.fullmatch(path[-1]):
            return True
        for depth, name in enumerate(path[1:-1], 2):
            is_number = name.isdigit() or is_numbered_patient(name)
            names_patient = normalise_id(name) in label_keys or (is_number and not YEAR.fullmatch(name))
            if names_patient and patient_counts[path[:depth]] == 1:
                return False
        return name_counts[path[-1]] <= _MAX_NAMESAKE_COUNT

    aliases = []
    for members, paths in zip(partition, paths_by_patient, strict=True):
        label_keys = {key for group in members for key in _list_label_keys(group)}
        aliases.append({Alias("directory", path[-1]) for path in paths if is_alias(path, label_keys)})
    return aliases
