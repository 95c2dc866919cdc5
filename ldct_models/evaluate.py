"""Score a model against full-dose images, always beside the untouched input."""

from pathlib import Path

from ldct_core.progress import Progress, silent
from ldct_core.settings import Settings
from ldct_imaging.archive.selection import Selection
from ldct_imaging.dicom.frames import Skipped
from ldct_imaging.metrics.full_reference import Scores, Window, score
from ldct_models.data.kinds import PAIRED, REFERENCES, Reference
from ldct_models.evaluation.paired_slices import PairedSlice, map_pairs
from ldct_models.inference.restorer import Restorer, restored
from ldct_models.tasks import TASKS


class Change(Settings):
    input: Scores
    output: Scores

    @classmethod
    def mean(cls, changes: list[Change]) -> Change:
        return cls(
            input=Scores.mean([one.input for one in changes]),
            output=Scores.mean([one.output for one in changes]),
        )


class Evaluation(Change):
    slices: int
    window_hu: Window
    unit: str
    """Of the window and the RMSE."""
    reference: Reference
    channels: dict[str, Change]
    """Each one's scores, of which `input` and `output` are the mean."""
    skipped: list[Skipped]


def evaluate(
    restorer: Restorer, folder: str | Path, *, selection: Selection | None = None, progress: Progress = silent
) -> Evaluation:
    """The mean over every slice in `folder` that has a reference of the scores of whole pictures."""
    card = restorer.card
    task = TASKS[card.task].pictured

    def work(pair: PairedSlice) -> list[Change]:
        return [
            Change(
                input=score(before, reference, pair.measured, task.window),
                output=score(after, reference, pair.measured, task.window),
            )
            for before, after, reference in zip(
                pair.low, restored(restorer, pair.scan), pair.full, strict=True
            )
        ]

    slices, skipped = map_pairs(work, folder, card.task, card.views, selection, progress)
    channels = {name: Change.mean([one[index] for one in slices]) for index, name in enumerate(task.channels)}
    return Evaluation(
        **dict(Change.mean(list(channels.values()))),
        slices=len(slices),
        window_hu=task.window,
        unit=task.unit,
        reference=REFERENCES[PAIRED[card.task]],
        channels=channels,
        skipped=skipped,
    )
