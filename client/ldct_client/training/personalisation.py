"""After the last round: adapt the model to this site, and find out whether joining was worth it."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ldct_client.data.example_ref import Entry
from ldct_client.federation.job_session import Participation
from ldct_client.training.local_training import LocalTraining
from ldct_imaging.image import Pixels
from ldct_models.evaluation.validation_set import HeldOut
from ldct_protocol.schemas.job import Aggregation, Job, Personalisation
from ldct_protocol.schemas.messages import Working
from ldct_protocol.schemas.site_comparison import Comparison, Contender, Split

_LONGEST_STINT_S = 10.0


class Finished(NamedTuple):
    personalised: Pixels | None
    comparison: Comparison | None


def finish(
    part: Participation, federated: Pixels, start: Pixels | None, others: Mapping[Contender, Pixels]
) -> Finished | Working:
    """Work for a short stint, and say how far it has come; call again until it is finished.

    `start` is what the job began with, unless that was its seed. `others` are also scored.
    """
    job, training = part.job, part.training
    until = time.monotonic() + min(job.round_deadline_s / 4, _LONGEST_STINT_S)
    results: dict[Contender, Pixels] = {}
    runs: dict[Contender, tuple[LocalTraining, Pixels]] = {}
    if training and part.snapshot.validation:
        results["personalised"] = training.personalised(federated)
        if job.fine_tune_steps:
            runs["personalised"] = (
                _solo(part, _fine_tune(job), "fine-tune", warm=True),
                results["personalised"],
            )
    if training and job.compare:
        alone = _solo(part, shared_only(job), "alone")
        runs["alone"] = alone, alone.denoiser.weights() if start is None else start
    done, total = 0, sum(run.job.rounds for run, _ in runs.values())
    for name, (run, weights) in runs.items():
        rounds, results[name] = run.run_alone(weights, until)
        done += rounds
        if rounds < run.job.rounds:
            return Working(done=done, total=total)

    models: dict[Contender, Pixels] = {"federated": federated, **results, **others}
    if "personalised" in models and np.array_equal(models["personalised"], federated):
        del models["personalised"]
    return _select_and_compare(part, models)


def shared_only(job: Job) -> Job:
    """A site by itself has no use for layers of its own."""
    return job.model_copy(update={"personalisation": Personalisation()})


def _fine_tune(job: Job) -> Job:
    rounds = math.ceil(job.fine_tune_steps / job.local_steps)
    steps = math.ceil(job.fine_tune_steps / rounds)
    changes = {"rounds": rounds, "local_steps": steps, "aggregation": Aggregation(strategy="fedavg")}
    return shared_only(job).model_copy(update=changes)


def _solo(part: Participation, job: Job, name: str, *, warm: bool = False) -> LocalTraining:
    # A fine-tune must not replay the batches that the job began with.
    snapshot = part.snapshot.model_copy(update={"seed": part.snapshot.seed + warm})
    return LocalTraining(job, snapshot, part.cache, part.folder.work_folder / name, warm=warm)


class _SliceScores(NamedTuple):
    """For each usable slice: its patient, the PSNR of the input, and that of each model's output."""

    patients: list[str]
    inputs_db: list[float]
    outputs_db: dict[Contender, list[float]]


def _select_and_compare(part: Participation, models: dict[Contender, Pixels]) -> Finished:
    """Drop a personalised model that loses on the validation data, and then compare the remaining `models`."""
    snapshot = part.snapshot
    if not snapshot.test:
        scores = _score_slices(part, snapshot.validation, models)
    elif "personalised" in models:
        candidates: dict[Contender, Pixels] = {
            name: models[name] for name in models if name in ("personalised", "federated")
        }
        scores = _score_slices(part, snapshot.validation, candidates)
    if "personalised" in models and sum(scores.outputs_db["personalised"]) <= sum(
        scores.outputs_db["federated"]
    ):
        del models["personalised"], scores.outputs_db["personalised"]
    if snapshot.test:
        # This is the only time that the test patients are read, and every choice has been made.
        scores = _score_slices(part, snapshot.test, models)
    split: Split = "test" if snapshot.test else "validation"
    comparison = Comparison.of(snapshot.reference, split, *scores) if scores.patients else None
    return Finished(models.get("personalised"), comparison)


def _score_slices(
    part: Participation, entries: Sequence[Entry], models: Mapping[Contender, Pixels]
) -> _SliceScores:
    scores = _SliceScores([], [], {name: [] for name in models})
    for entry in entries:
        for example in part.cache.fetch([entry]):
            whole_slice = HeldOut.of_slice(part.snapshot.reference, example)
            if whole_slice.measured.any():
                scores.patients.append(entry.patient)
                scores.inputs_db.append(whole_slice.score_input(part.denoiser.task.window).psnr)
                for name, weights in models.items():
                    scores.outputs_db[name].append(part.score_on(whole_slice, weights).psnr)
    return scores
