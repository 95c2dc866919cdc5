"""How much of a site's round is forward, backward and optimiser steps, on one device."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.measure import real_data
from benchmarks.methods.runs import gather
from benchmarks.speed.ratio import timed
from ldct_cli.memory import keep_freed_memory
from ldct_client.federation.client_app import handler_for
from ldct_client.federation.worker import SiteWorker
from ldct_client.governance.audit_log import AuditLog
from ldct_client.governance.audited_handler import Outbox
from ldct_client.home import SiteHome
from ldct_models.methods import METHODS
from ldct_models.networks.denoiser import Denoiser
from ldct_models.training.trainer import Trainer
from ldct_protocol.flower.base_grid import addressed
from ldct_protocol.flower.local_grid import LocalGrid
from ldct_protocol.flower.serialisation import bare_context, pack, to_record, unpack_reply
from ldct_protocol.schemas.job import Job
from ldct_protocol.schemas.messages import Action, Instruction, Trained
from ldct_simulation.hospitals.registry import synthetic_sites
from ldct_simulation.site_sources import read_site

_PAIRS, _ROUTINE, _LOW = "mayo/L096/**/*.IMA", "routine/siemens-chest/*", "mayo-low-only/**/*.IMA"
_SCANS = [
    ("supervised", [_PAIRS]),
    ("supervised", [_ROUTINE]),
    ("slmd", [_PAIRS, _LOW]),
    ("cyclegan", [_ROUTINE, _LOW]),
    ("self-supervised", [_LOW]),
    ("calcification", [_PAIRS]),
    ("artifact-gan", [_PAIRS]),
    ("mr-unet", [_ROUTINE]),
    ("slmd-spectral", []),
    ("sdn-gmm", []),
]
"""Without any, a synthetic hospital's. `auto` has no objective of its own."""
_ROUNDS = range(20, 24)
"""The first fills the cache, and is not timed."""


def of_every_method(folder: Path) -> None:
    keep_freed_memory()  # as a site's daemon does
    for index, (method, patterns) in enumerate(_SCANS):
        if patterns:
            files = [path for pattern in patterns for path in real_data().glob(pattern)]
            site = read_site(gather(folder / f"data-{index}", files, real_data()))
        else:
            (site,) = synthetic_sites(METHODS[method].task, 1).values()
        _print_share(Job(method=method), SiteHome.create(folder / f"home-{index}", site))


def _print_share(job: Job, home: SiteHome) -> None:
    """A round runs from the instruction's arrival to the reply's entry in the audit log."""
    weights, rounds_s = to_record(Denoiser(job.task, job.network).weights()), []
    grid = LocalGrid({}, ThreadPoolExecutor())
    with closing(SiteWorker(home)) as worker, _timing_steps() as steps_s:
        answer = Outbox(handler_for(worker), AuditLog(home))
        for number in _ROUNDS:
            instruction = Instruction(job_id="0" * 12, job=job, round=number)
            message = addressed(grid.create_message(pack(instruction, weights), Action.TRAIN, 2, ""), 1)
            began = time.perf_counter()
            reply = answer(message, bare_context())
            rounds_s.append(time.perf_counter() - began)
            assert isinstance(unpack_reply(reply)[0], Trained)
        objectives = worker.prepare(instruction).objectives
    whole_s = sum(rounds_s[1:])
    print(
        f"{job.method} ({', '.join(objectives)}): {sum(steps_s[job.local_steps :]) / whole_s:.1%} "
        f"of {whole_s / len(rounds_s[1:]):.2f} s",
        flush=True,
    )


@contextmanager
def _timing_steps() -> Iterator[list[float]]:
    seconds, true_step = [], Trainer._step

    def step(*arguments: Any) -> None:
        seconds.append(timed(lambda: true_step(*arguments))())

    with patch.object(Trainer, "_step", step):
        yield seconds
