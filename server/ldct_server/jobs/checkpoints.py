"""A job's model and server optimiser on disk. Files are written before SQL names them, and removed after."""

import hashlib
import math
from concurrent.futures import ThreadPoolExecutor

import safetensors.numpy

from ldct_core.atomic_files import write_file
from ldct_imaging.acquisition.scan_range import ScanRange
from ldct_imaging.image import Pixels
from ldct_models.model_card import ModelCard, Provenance, read_card
from ldct_models.model_file import encode_model, load_model
from ldct_models.networks.denoiser import Denoiser
from ldct_models.training.local_layers import require_layers
from ldct_protocol.aggregation.server_optimisers import Moments
from ldct_protocol.schemas.job import Job
from ldct_protocol.schemas.site_profile import Profile
from ldct_server.workspace import Workspace

_MOST_KEPT = 100
_KEPT_BYTES = 100 * 10**6


class Checkpoints:
    def __init__(self, workspace: Workspace, job_id: str, job: Job) -> None:
        self._workspace, self._job_id, self._job = workspace, job_id, job
        self.denoiser = Denoiser(job.task, job.network, seed=job.seed)
        require_layers(self.denoiser, job.personalisation.local_layers)
        self._start = workspace.start_model(job_id)
        self._known_scans = read_card(self._start).scans if job.start_from else ScanRange()

    def resume(self, number: int) -> tuple[Pixels, Moments]:
        """The state after round `number`; for 0, the given model or the seeded start."""
        if number == 0 and self._job.start_from:
            return load_model(self._start).denoiser.weights(), {}
        if number == 0:
            return Denoiser(self._job.task, self._job.network, seed=self._job.seed).weights(), {}
        path = self._workspace.checkpoint(self._job_id, number)
        return load_model(path).denoiser.weights(), safetensors.numpy.load_file(
            path.with_suffix(".optimiser")
        )

    def save(self, number: int, weights: Pixels, moments: Moments, contributors: list[Profile]) -> str:
        """Returns the SHA-256 of the model file."""
        job = self._job
        card = ModelCard(
            task=job.task,
            network=self.denoiser.settings,
            views=job.views,
            thresholds=job.report,
            provenance=Provenance(
                job=self._job_id,
                name=job.name,
                method=job.method,
                objectives=tuple(sorted({name for profile in contributors for name in profile.objectives})),
                round=number,
                rounds=job.rounds,
                sites=len(contributors),
                seed=job.seed,
                started_from=job.start_from,
            ),
            scans=ScanRange.union([self._known_scans, *(profile.scans for profile in contributors)]),
        )
        path = self._workspace.checkpoint(self._job_id, number)
        with ThreadPoolExecutor(2) as pool:  # much of a write is a wait for the disk
            writes = [
                pool.submit(
                    lambda: write_file(path.with_suffix(".optimiser"), safetensors.numpy.save(moments))
                )
            ]
            self.denoiser.load_weights(weights)
            writes.append(pool.submit(write_file, path, content := encode_model(self.denoiser, card)))
            sha256 = hashlib.sha256(content).hexdigest()
        for write in writes:
            write.result()
        return sha256

    def prune(self) -> None:
        """Keep the first, the best and the last model, and evenly spaced ones between."""
        row, most = (
            self._workspace.store.jobs.get(self._job_id),
            _KEPT_BYTES // (4 * self.denoiser.layout.size),
        )
        stride = math.ceil(self._job.rounds / max(min(most, _MOST_KEPT), 1))
        kept = self._workspace.files_of(row, range(stride, row.round, stride))
        for path in set(self._workspace.job_folder(self._job_id).iterdir()) - kept:
            path.unlink()
