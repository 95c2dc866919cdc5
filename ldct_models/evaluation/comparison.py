"""Run a comparison, and write its folder."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ldct_core.atomic_files import new_private_folder, require_outside, write_file
from ldct_core.deterministic import evenly_spaced
from ldct_core.errors import FedctError
from ldct_core.progress import Progress, silent
from ldct_imaging.archive.selection import Selection
from ldct_imaging.dicom.frames import Skipped
from ldct_imaging.image import Pixels
from ldct_imaging.metrics.full_reference import WINDOWS, Window
from ldct_models.baselines import BASELINES, load_restorer
from ldct_models.baselines.art_refinement import SUFFIX
from ldct_models.data.kinds import PAIRED, REFERENCES, Reference
from ldct_models.evaluation.comparison_figures import REFERENCE, blinded_sheet, paper_sheet
from ldct_models.evaluation.comparison_table import Row, Table, mean_over_channels, tabulate
from ldct_models.evaluation.metrics import Measures, measure
from ldct_models.evaluation.paired_slices import PairedSlice, map_pairs
from ldct_models.inference.restorer import Restorer, restored
from ldct_models.tasks import TASKS, Task, TaskName
from ldct_models.training.settings import USUAL_VIEWS

INPUT = "Input"
MOST_CONTENDERS = 12


class Outcome(Table):
    """The rows are means over the task's channels."""

    window: str
    window_hu: Window
    unit: str
    """Of the window and the RMSE."""
    reference: Reference
    views: int | None
    channels: dict[str, list[Row]]
    slices: int
    skipped: list[Skipped]


def contenders_of(names: Sequence[str]) -> dict[str, Restorer]:
    """Each is a baseline's name or a model's path. A model is labelled by as little of that as tells it apart."""
    if len(set(names)) != len(names) or not 1 <= len(names) <= MOST_CONTENDERS:
        raise FedctError(f"Give from 1 to {MOST_CONTENDERS} different models or baselines.")
    for label_of in (
        lambda path: path.stem,
        lambda path: f"{path.resolve().parent.name}/{path.stem}",
        Path.absolute,
    ):
        labels = [
            name
            if name in BASELINES
            else f"{label_of(Path(name.removesuffix(SUFFIX)))}{SUFFIX * name.endswith(SUFFIX)}"
            for name in names
        ]
        if len({*labels, INPUT, REFERENCE}) == len(names) + 2:
            return {label: load_restorer(name) for label, name in zip(labels, names, strict=True)}
    raise FedctError("One model is given twice.")


def compare(
    contenders: Mapping[str, Restorer],
    folder: Path,
    out: Path,
    *,
    window_name: str | None = None,
    views: int | None = None,
    cases: int = 6,
    selection: Selection | None = None,
    progress: Progress = silent,
) -> Outcome:
    """The pictures are of `cases` evenly spaced slices, so nobody chooses them by their looks."""
    task_name, views = _common_task(contenders, views)
    task = TASKS[task_name].pictured
    window_name, window = _window(window_name, task)
    require_outside(out, folder)
    key: dict[str, object] = {}

    def draw(
        name: str, pair: PairedSlice, images: dict[str, Pixels], measures: Mapping[str, Measures]
    ) -> None:
        captions = {label: f"{label}, {one['psnr']:.2f} dB" for label, one in measures.items()}
        write_file(out / "sheets" / name, paper_sheet(images, captions, window, task.unit))
        picture, letters = blinded_sheet(images, window)
        write_file(out / "reader-study" / name, picture)
        key[name] = {"source": pair.frame.path, **letters}

    def work(pair: PairedSlice) -> tuple[str, list[dict[str, Measures]]]:
        results = {INPUT: pair.low} | {name: restored(one, pair.scan) for name, one in contenders.items()}
        drawn = evenly_spaced(range(pair.total), cases)
        channels = []
        for index, (channel, full) in enumerate(zip(task.channels, pair.full, strict=True)):
            images = {name: np.where(pair.measured, planes[index], full) for name, planes in results.items()}
            channels.append({name: measure(one, full, pair.measured, window) for name, one in images.items()})
            if pair.number in drawn:
                suffix = f"-{channel.replace(' ', '-')}" * (len(task.channels) > 1)
                name = f"case-{drawn.index(pair.number) + 1:03d}{suffix}.png"
                draw(name, pair, images | {REFERENCE: full}, channels[-1])
        return pair.patient, channels

    with new_private_folder(out):
        scored, skipped = map_pairs(work, folder, task_name, views, selection, progress)
        patients, first = [patient for patient, _ in scored], next(iter(contenders))
        outcome = Outcome(
            **dict(tabulate(patients, [mean_over_channels(one) for _, one in scored], first)),
            window=window_name,
            window_hu=window,
            unit=task.unit,
            reference=REFERENCES[PAIRED[task_name]],
            views=views,
            channels={
                channel: tabulate(patients, [one[index] for _, one in scored], first).rows
                for index, channel in enumerate(task.channels)
            },
            slices=len(scored),
            skipped=skipped,
        )
        write_file(out / "comparison.json", json.dumps(as_document(outcome), indent=1).encode())
        if key:
            write_file(
                out / "reader-study-key.json", json.dumps(dict(sorted(key.items())), indent=1).encode()
            )
    return outcome


def _common_task(contenders: Mapping[str, Restorer], views: int | None) -> tuple[TaskName, int | None]:
    cards = {name: one.card for name, one in contenders.items()}
    task, *others = {card.task for card in cards.values()}
    if others:
        listed = ", ".join(f"{name} for {card.task}" for name, card in cards.items())
        raise FedctError(f"The contenders must be for one task, unlike these: {listed}.")
    if task != "sparse-view":
        if views:
            raise FedctError(f"--views is for sparse-view models, and these are for {task}.")
        return task, None
    trained = {card.views for card in cards.values() if card.views}
    if len(trained) > 1 and not views:
        raise FedctError(f"The models are for {' and '.join(map(str, sorted(trained)))} views. Give --views.")
    return task, views or min(trained, default=USUAL_VIEWS)


def _window(name: str | None, task: Task) -> tuple[str, Window]:
    windows = WINDOWS if task.unit == "HU" else {"whole": task.window}
    if (name := name or next(iter(windows))) not in windows:
        raise FedctError(f"There is no window '{name}'. Choose from {', '.join(windows)}.")
    return name, windows[name]


def as_document(outcome: Outcome) -> dict[str, object]:
    return outcome.model_dump() | {"skipped": [one._asdict() for one in outcome.skipped]}
