"""What only a simulation can train: the model that the sites would get by putting their scans in one place."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ldct_client.data.slice_cache import SliceCache
from ldct_client.data.snapshot import Snapshot
from ldct_client.settings import DEFAULT_CACHE_GB
from ldct_client.training.local_training import LocalTraining
from ldct_client.training.personalisation import shared_only
from ldct_core.progress import Progress
from ldct_imaging.image import Pixels
from ldct_protocol.schemas.job import Job


def train_pooled(
    job: Job, snapshots: Sequence[Snapshot], start: Pixels | None, scratch: Path, progress: Progress
) -> Pixels:
    """The same job at one site that has every site's training slices, with their batches as one."""
    training = [snapshot for snapshot in snapshots if snapshot.objectives]
    recipe = job.training.model_copy(update={"batch_size": len(training) * job.training.batch_size})
    job = shared_only(job).model_copy(update={"training": recipe})
    # Each site names the files that it cannot read.
    with closing(SliceCache(scratch / "cache", int(DEFAULT_CACHE_GB * 1e9), lambda _skipped: None)) as cache:
        run = LocalTraining(job, Snapshot.pooled(training, job), cache, scratch / "state")
        done, weights = 0, run.denoiser.weights() if start is None else start
        while done < job.rounds:
            progress("Training on the pooled scans", done, job.rounds)
            done, weights = run.run_alone(weights, until=0)
    return weights
