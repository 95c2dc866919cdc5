"""Separate the passes of one series over the same range of positions."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from ldct_imaging.dicom.frames import Frame

SAME_POSITION_MM = 0.05

_STEP_TOLERANCE = 0.1
"""Relative to the median step."""
_MIN_REGULAR_FRACTION = 0.75
_MIN_NUMBERED_PASS_LENGTH = 3


class _Slice(NamedTuple):
    offset_mm: float
    frame: Frame


def compute_offsets_mm(frames: Sequence[Frame]) -> list[float]:
    """Return the position of each of `frames` along the normal of the first."""
    nx, ny, nz = frames[0].acquisition.normal
    return [x * nx + y * ny + z * nz for x, y, z in (frame.position_mm for frame in frames)]


def split_passes(frames: list[Frame]) -> Iterator[list[Frame]]:
    """Yield stacks ordered by position, in which no position repeats and no two passes interleave."""
    slices = sorted(
        map(_Slice, compute_offsets_mm(frames), frames, strict=True), key=lambda item: item.offset_mm
    )
    passes = _group_by_acquisition_number(slices) or _group_by_instance_number(slices) or [slices]
    for stack in _chain_passes(passes):
        yield from _split_repeated_positions(stack)


def _compute_regular_fraction(slices: list[_Slice]) -> float:
    """Return the fraction of steps between `slices` that equal the median step."""
    steps = [abs(after.offset_mm - before.offset_mm) for before, after in pairwise(slices)]
    if not steps:
        return 1
    median_step = median(steps)
    if median_step < SAME_POSITION_MM:
        return 0
    return sum(abs(step - median_step) <= _STEP_TOLERANCE * median_step for step in steps) / len(steps)


def _is_numbered_by_position(slices: list[_Slice]) -> bool:
    numbers = [item.frame.instance_number for item in slices]
    return numbers in (sorted(numbers), sorted(numbers, reverse=True))


def _group_by_acquisition_number(slices: list[_Slice]) -> list[list[_Slice]]:
    """Return the acquisitions, or an empty list if their numbers do not describe passes."""
    by_number: dict[int, list[_Slice]] = defaultdict(list)
    for item in slices:
        by_number[item.frame.acquisition_number].append(item)
    passes = [by_number[number] for number in sorted(by_number)]
    if len(passes) < 2 or any(len(members) < 2 for members in passes):
        return []
    if any(_compute_regular_fraction(members) < _MIN_REGULAR_FRACTION for members in passes):
        return []
    alternates = all(
        before.frame.acquisition_number != after.frame.acquisition_number
        for before, after in pairwise(slices)
    )
    return [] if alternates and _is_numbered_by_position(slices) else passes


def _group_by_instance_number(slices: list[_Slice]) -> list[list[_Slice]]:
    """Return the runs of constant step in instance order, or an empty list if the numbers may be shuffled."""
    if _is_numbered_by_position(slices) or _compute_regular_fraction(slices) == 1:
        return []
    runs: list[list[_Slice]] = [[]]
    for item in sorted(slices, key=lambda item: item.frame.instance_number):
        run = runs[-1]
        if len(run) > 1:
            step_mm = run[1].offset_mm - run[0].offset_mm
            if abs(item.offset_mm - run[-1].offset_mm - step_mm) > _STEP_TOLERANCE * abs(step_mm):
                runs.append([])
        runs[-1].append(item)
    if any(len(run) < _MIN_NUMBERED_PASS_LENGTH for run in runs):
        return []
    return [sorted(run, key=lambda item: item.offset_mm) for run in runs]


def _chain_passes(passes: list[list[_Slice]]) -> list[list[_Slice]]:
    """Concatenate the `passes` whose ranges do not overlap. Each is ordered by position, as is the result."""
    stacks: list[list[_Slice]] = []
    for members in sorted(passes, key=lambda members: members[0].offset_mm):
        for stack in stacks:
            if members[0].offset_mm - stack[-1].offset_mm >= SAME_POSITION_MM:
                stack.extend(members)
                break
        else:
            stacks.append(members)
    return stacks


def _split_repeated_positions(slices: list[_Slice]) -> Iterator[list[Frame]]:
    frames = [item.frame for item in slices]
    slots = [0]
    for before, after in pairwise(slices):
        slots.append(slots[-1] + (after.offset_mm - before.offset_mm >= SAME_POSITION_MM))
    if slots[-1] == len(frames) - 1:
        yield frames
        return
    # An acquisition stays together if it visits no position twice; otherwise slices go in numbered order.
    visits = Counter((frame.acquisition_number, slot) for frame, slot in zip(frames, slots, strict=True))
    repeating_numbers = {number for (number, _), count in visits.items() if count > 1}
    units: dict[tuple[int, int, str], dict[int, Frame]] = defaultdict(dict)
    for frame, slot in zip(frames, slots, strict=True):
        repeats = frame.acquisition_number in repeating_numbers
        key = (frame.instance_number, frame.path) if repeats else (0, "")
        units[frame.acquisition_number, *key][slot] = frame
    stacks: list[dict[int, Frame]] = []
    for _, unit in sorted(units.items()):
        stack = next((stack for stack in stacks if stack.keys().isdisjoint(unit)), None)
        if stack is None:
            stacks.append(unit)
        else:
            stack.update(unit)
    for stack in stacks:
        yield [stack[slot] for slot in sorted(stack)]
