"""Work on several slices at once, each on its share of the cores."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch

from ldct_core.progress import Progress
from ldct_imaging.dicom.frames import Skipped
from ldct_imaging.dicom.reader import Reader
from ldct_models.device import cores_shared_between

_MAX_SLICES_AT_ONCE = 8


@contextmanager
def slices_side_by_side() -> Iterator[int]:
    """Yield how many threads should each take a slice."""
    workers = min(torch.get_num_threads(), _MAX_SLICES_AT_ONCE)
    with cores_shared_between(workers):
        yield workers


def measure_each[Item, Result](
    work: Callable[[Item, Reader], Result | Skipped], items: Sequence[Item], progress: Progress, stage: str
) -> tuple[list[Result], list[Skipped]]:
    results: list[Result] = []
    skipped = []
    with slices_side_by_side() as workers, Reader(workers=workers) as reader:
        for done, outcome in enumerate(reader.map(lambda item: work(item, reader), items), 1):
            if isinstance(outcome, Skipped):
                skipped.append(outcome)
            else:
                results.append(outcome)
            progress(stage, done, len(items))
    return results, skipped
