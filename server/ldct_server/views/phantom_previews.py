"""A job's models at work on built-in phantoms, which are the only images that a coordinator ever has."""

import threading
from functools import lru_cache
from pathlib import Path

from ldct_core.errors import MissingError
from ldct_models.tasks import TaskName
from ldct_models.viewer.schema import Result, Scene
from ldct_server.workspace import Workspace

_one_at_a_time = threading.Lock()
"""Pictures must not take the cores from a round."""


def scenes(workspace: Workspace, job_id: str) -> list[Scene]:
    job = workspace.store.jobs.get(job_id).job
    with _one_at_a_time:
        return _scenes(job.task, job.views)


def result(workspace: Workspace, job_id: str, scene: int, number: int) -> Result:
    _, path = workspace.kept_checkpoint(job_id, number=number)
    with _one_at_a_time:
        return _result(path, scene)


@lru_cache
def _scenes(task: TaskName, views: int | None) -> list[Scene]:
    from ldct_models.viewer.phantoms import phantom_slices  # only this view needs torch

    return [one.scene() for one in phantom_slices(task, views)]


@lru_cache(64)
def _result(path: Path, scene: int) -> Result:
    from ldct_models.model_file import load_model
    from ldct_models.viewer.phantoms import phantom_slices

    model = load_model(path)
    if scene >= len(slices := phantom_slices(model.card.task, model.card.views)):
        raise MissingError(f"There are only {len(slices)} phantoms.")
    return slices[scene].result(model.denoiser)
