"""A simulation, against the same steps with nothing around them."""

import secrets
import shutil
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch

from benchmarks.measure import fedct, real_data
from benchmarks.speed.networks import as_data, mayo_pairs
from benchmarks.speed.ratio import timed
from ldct_cli.memory import keep_freed_memory
from ldct_models.data.examples import Data
from ldct_models.device import cores_shared_between
from ldct_models.networks.denoiser import Denoiser
from ldct_models.training.settings import NetworkSettings, Recipe
from ldct_models.training.trainer import Trainer
from ldct_protocol.schemas.job import Job

_ROUNDS = {3: 100, 10: 30, 100: 3}
"""By the number of sites, so that each run has the steps of the default job."""


def against_a_bare_loop(folder: Path) -> None:
    """Bare steps all take alike, so a twentieth of them is timed before the simulation and as many after."""
    (folder / "job.toml").write_text("personalisation.fine_tune_steps = 0")
    # In a process of their own, with the command's allocator.
    with ProcessPoolExecutor(1, get_context("spawn"), keep_freed_memory) as pool:
        for sites, rounds in _ROUNDS.items():
            steps = sites * rounds * Job().local_steps
            before = pool.submit(_bare_step_s, steps // 20).result()
            seconds = _simulate(folder, sites, rounds)
            one, each = (
                seconds / steps / np.mean([before, pool.submit(_bare_step_s, steps // 20).result()], 0)
            )
            print(
                f"{seconds:.0f} s is {one:.2f} times one bare loop, and {each:.2f} times a loop on each core.",
                flush=True,
            )


def _simulate(folder: Path, sites: int, rounds: int) -> float:
    copies = [
        shutil.copytree(real_data() / "mayo/L286", folder / str(number), dirs_exist_ok=True)
        for number in range(sites)
    ]
    options = [part for copy in copies for part in ("--site", copy)]
    run = fedct(
        "simulate",
        folder / "job.toml",
        *options,
        "--rounds",
        rounds,
        "--no-report",
        "--out",
        folder / secrets.token_hex(4),
    )
    print(f"{sites} sites take {run.peak_mb:.0f} MB.")
    return run.seconds


def _bare_step_s(steps: int) -> list[float]:
    """In one loop with all the cores, and in a loop on each."""
    data = as_data(mayo_pairs("L286"))
    _bare_loops(data, 5, 1)
    return [
        timed(partial(_bare_loops, data, steps, loops), steps)() for loops in (1, torch.get_num_threads())
    ]


def _bare_loops(data: Data, steps: int, loops: int) -> None:
    def train(seed: int) -> None:
        trainer = Trainer(Denoiser("hu-image", NetworkSettings()), {"pairs": 1}, Recipe())
        trainer.train(data, range(steps // loops), steps, [seed])

    with cores_shared_between(loops), ThreadPoolExecutor(loops) as pool:
        list(pool.map(train, range(loops)))
