"""What rounding the updates costs: the same job with them, and with float32 throughout."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import numpy as np

from benchmarks.measure import real_data
from ldct_imaging.image import Pixels
from ldct_models.evaluate import evaluate
from ldct_models.model_file import load_model
from ldct_protocol.aggregation.aggregators import Update
from ldct_protocol.schemas.job import Job
from ldct_protocol.schemas.submission import Submission
from ldct_server.workspace import Workspace
from ldct_simulation.runner import simulate
from ldct_simulation.site_sources import name_sites

_SEEDS = range(2)
_JOB = {"rounds": 40, "local_steps": 20, "personalisation": {"fine_tune_steps": 0}}


def cost(folder: Path) -> None:
    """Two patients train, and a third scores the last round. Masked and plain jobs have the same rounding."""
    sites = name_sites([real_data() / "mayo" / name for name in ("L096", "L143")])

    def psnr(seed: int, *, rounded: bool) -> float:
        (run := folder / f"{seed}-{rounded}").mkdir()
        with nullcontext() if rounded else _in_float32(), Workspace(run) as workspace:
            job_id = simulate(Submission(Job.model_validate(_JOB | {"seed": seed})), sites, workspace)
            model = load_model(workspace.kept_checkpoint(job_id, last=True)[1])
        return evaluate(model, real_data() / "mayo/L286").output.psnr

    costs = [psnr(seed, rounded=False) - psnr(seed, rounded=True) for seed in _SEEDS]
    print(f"Rounded updates cost {fmean(costs):+.4f} dB ({min(costs):+.4f} to {max(costs):+.4f}).")


@contextmanager
def _in_float32() -> Iterator[None]:
    def mean(updates: Sequence[Update], weights: Sequence[float], *_settings: object) -> Pixels:
        return np.asarray(np.average([one.values for one in updates], 0, weights), np.float32)

    with ExitStack() as stack:
        for name, stand_in in {
            "ldct_client.federation.worker.compress": lambda update, _: update.view(np.uint8),
            "ldct_server.rounds.round_aggregator.expand": lambda packed, _: packed.view(np.float32),
            "ldct_server.rounds.round_aggregator.compressed_bytes": lambda layout: 4 * layout.size,
            "ldct_protocol.aggregation.aggregators.compute_weighted_mean": mean,
        }.items():
            stack.enter_context(patch(name, stand_in))
        yield
