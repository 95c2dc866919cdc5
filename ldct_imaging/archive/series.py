"""Sort frames into stacks of slices, each with its patient, dose and fitness for training."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

from ldct_imaging.archive.dose_labels import DoseLabel, label_dose
from ldct_imaging.archive.eligibility import find_exclusion_reason
from ldct_imaging.archive.passes import SAME_POSITION_MM as SAME_POSITION_MM
from ldct_imaging.archive.passes import compute_offsets_mm, split_passes
from ldct_imaging.archive.patients.evidence import FileGroup, is_plausible_uid, resolve_identities
from ldct_imaging.archive.patients.identity import Identity
from ldct_imaging.archive.patients.naming import find_patient_directories
from ldct_imaging.archive.patients.opt_outs import get_opt_out_index
from ldct_imaging.archive.selection import Selection
from ldct_imaging.dicom.frames import LOWER_DOSE, Acquisition, Frame, Skipped
from ldct_imaging.dual_energy import Energy

OPTED_OUT = "the patient opted out"

_GAP_FACTOR = 1.75


@dataclass(eq=False)
class Series:
    """One pass over a range of positions, ordered along the slice normal."""

    frames: list[Frame]
    identity: Identity
    label: DoseLabel
    excluded: str
    """Why it is left out of training; empty where it is not."""
    energy: Energy | None = None
    """Where the site's settings declare it one half of a dual-energy scan."""

    @property
    def acquisition(self) -> Acquisition:
        return self.frames[0].acquisition

    @property
    def patient(self) -> str:
        return self.identity.patient

    @property
    def trainable(self) -> bool:
        return not self.excluded

    @cached_property
    def offsets_mm(self) -> list[float]:
        return compute_offsets_mm(self.frames)

    def runs(self) -> list[list[Frame]]:
        """The stack cut at its gaps. Slices are neighbours only within a run."""
        steps = [after - before for before, after in pairwise(self.offsets_mm)]
        thickness = self.acquisition.thickness_mm
        runs = [[self.frames[0]]]
        for index, step in enumerate(steps):
            # The spacing may change part-way, so a step is judged by the wider of the two sides.
            sides = [
                side for side in (steps[max(index - 3, 0) : index], steps[index + 1 : index + 4]) if side
            ]
            typical_step = max(map(median, sides), default=step)
            if step > _GAP_FACTOR * min(typical_step, 2 * thickness if thickness else typical_step):
                runs.append([])
            runs[-1].append(self.frames[index + 1])
        return runs


class _LabelledGroup(NamedTuple):
    """The frames of one acquisition in one directory, which share every label."""

    frames: list[Frame]
    directory_names: tuple[str, ...]
    identity: Identity
    label: DoseLabel
    excluded: str
    energy: Energy | None

    @property
    def acquisition(self) -> Acquisition:
        return self.frames[0].acquisition


def build_series(
    root: Path, frames: Iterable[Frame], selection: Selection
) -> tuple[list[Series], list[Skipped]]:
    """Return the stacks of `frames`, which lie under the directory `root`, and the duplicates left out of them."""
    frames_by_group: dict[tuple[Acquisition, str], list[Frame]] = defaultdict(list)
    for frame in frames:
        frames_by_group[frame.acquisition, frame.path.rpartition(os.sep)[0]].append(frame)
    paths = {
        directory: (root.name, *Path(directory).parts[len(root.parts) :]) for _, directory in frames_by_group
    }
    directory_indices = find_patient_directories(paths.values())
    file_groups = [
        FileGroup(members, paths[directory], directory_indices[paths[directory]])
        for (_, directory), members in frames_by_group.items()
    ]
    groups_by_uid: dict[tuple[Identity, str], list[_LabelledGroup]] = defaultdict(list)
    for group, identity in resolve_identities(file_groups, get_opt_out_index(selection.opt_out)).items():
        groups_by_uid[identity, group.acquisition.series_uid].append(_label_group(group, identity, selection))

    series = []
    duplicates: list[Skipped] = []
    unique_groups = [_remove_duplicates(groups, duplicates) for groups in groups_by_uid.values()]
    for groups in _merge_single_slices(unique_groups):
        for stack_groups in _group_by_stack(groups):
            first = stack_groups[0]
            excluded = OPTED_OUT if first.identity.opted_out else first.excluded
            for stack in split_passes([frame for group in stack_groups for frame in group.frames]):
                series.append(Series(stack, first.identity, first.label, excluded, first.energy))
    series.sort(key=lambda member: (member.patient, member.frames[0].path))
    return series, duplicates


def _label_group(group: FileGroup, identity: Identity, selection: Selection) -> _LabelledGroup:
    acquisition = group.acquisition
    directory_names = group.directory_names
    rules = [rule for rule in selection.rules if rule.matches(acquisition, directory_names)]
    if acquisition.sinogram:
        label = DoseLabel("low", "sinogram")
    elif acquisition.derived_by == LOWER_DOSE:
        label = DoseLabel("low", "lower-dose")
    elif rule_dose := next((rule.dose for rule in rules if rule.dose), None):
        label = DoseLabel(rule_dose, "rule")
    else:
        label = label_dose(acquisition.description, directory_names)
    excluded = find_exclusion_reason(acquisition, rules)
    energy = None if acquisition.sinogram else selection.energy_of(acquisition, directory_names)
    return _LabelledGroup(group.frames, directory_names, identity, label, excluded, energy)


def _has_constant_uids(group: _LabelledGroup) -> bool:
    """Return whether the instance UIDs of `group` fail to tell its files apart."""
    first = group.frames[0]
    last = group.frames[-1]
    is_repeated = first.sop_uid == last.sop_uid and first.position_mm != last.position_mm and not first.number
    return is_repeated or first.sop_uid == group.acquisition.series_uid


def _remove_duplicates(groups: list[_LabelledGroup], duplicates: list[Skipped]) -> list[_LabelledGroup]:
    """Keep the best copy of each instance, lossless before lossy and labelled before assumed.

    The others are appended to `duplicates`. Research data often has new pixels under the old header, so copies
    are both kept if their checksums or their labelled doses differ; if they are equal, the pair check says so.
    """
    groups = sorted(groups, key=lambda group: (group.acquisition.lossy, group.label.source == "assumed"))
    originals: dict[tuple[object, ...], list[tuple[Frame, str]]] = {}
    retained = []
    for group in groups:
        unique_frames = []
        dose = group.label.dose
        is_assumed = group.label.source == "assumed"
        has_constant_uids = _has_constant_uids(group)
        for frame in group.frames:
            key: tuple[object, ...] = (frame.sop_uid, frame.number, frame.position_mm)
            if has_constant_uids:
                # Compressed files have no checksum, but their size depends on their pixels.
                key += (frame.acquisition, frame.stamp.partition(":")[0])
            copies = originals.setdefault(key, [])
            for original, original_dose in copies:
                checksums = {frame.checksum, original.checksum} - {None}
                if (is_assumed or dose == original_dose) and len(checksums) < 2:
                    if frame.number <= 1:
                        duplicates.append(Skipped(frame.path, f"a duplicate of {original.path}"))
                    break
            else:
                copies.append((frame, dose))
                unique_frames.append(frame)
        if unique_frames:
            retained.append(group._replace(frames=unique_frames))
    return retained


def _merge_single_slices(groups_by_series: list[list[_LabelledGroup]]) -> list[list[_LabelledGroup]]:
    """Merge one-slice series that differ only in series UID, which some exporters generate for each file."""
    merged = []
    single_slices = []
    for groups in groups_by_series:
        if len(groups) == len(groups[0].frames) == 1 and not groups[0].acquisition.sinogram:
            single_slices.append(groups[0])
        else:
            merged.append(groups)
    slice_counts = Counter((group.identity, group.directory_names) for group in single_slices)
    by_header: dict[tuple[object, ...], list[_LabelledGroup]] = defaultdict(list)
    for group in single_slices:
        # An export that has a directory for each series then has one for each slice.
        has_own_directory = slice_counts[group.identity, group.directory_names] == 1
        directory_names = group.directory_names[:-1] if has_own_directory else group.directory_names
        header = group.acquisition._replace(series_uid="", study_uid="", series_qualifiers=())
        study_uid = group.acquisition.study_uid if has_own_directory else ""
        by_header[group.identity, directory_names, header, study_uid].append(group)
    for groups in by_header.values():
        by_study: dict[str, list[_LabelledGroup]] = defaultdict(list)
        for group in groups:
            by_study[group.acquisition.study_uid].append(group)
        # The exporter may have generated a study UID for each file too.
        merged += [groups] if len(by_study) == len(groups) > 2 else by_study.values()
    return merged


def _group_by_stack(groups: list[_LabelledGroup]) -> Iterable[list[_LabelledGroup]]:
    """Group the parts of one series by what defines a stack. Thickness and voltage may change along one."""
    stacks: dict[tuple[object, ...], list[_LabelledGroup]] = defaultdict(list)
    for group in groups:
        acquisition = group.acquisition
        tilt = tuple(round(cosine, 2) for cosine in acquisition.orientation)
        key: tuple[object, ...] = (group.label.dose, group.excluded, group.energy, grid_of(acquisition), tilt)
        if _has_constant_uids(group) or not is_plausible_uid(acquisition.series_uid):
            key += (acquisition.series_qualifiers, acquisition.description, group.directory_names)
        stacks[key].append(group)
    return stacks.values()


def grid_of(acquisition: Acquisition) -> tuple[object, ...]:
    """Equal for slices reconstructed alike."""
    spacing = tuple(round(size, 3) for size in acquisition.spacing_mm)
    return acquisition.rows, acquisition.columns, spacing, acquisition.kernel
