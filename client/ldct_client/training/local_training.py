"""Training at a site, a round at a time, with all state on disk so that the site may restart at any moment."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import Tensor

from ldct_client.data.example_ref import Entry
from ldct_client.data.slice_cache import SliceCache
from ldct_client.data.snapshot import Snapshot
from ldct_client.federation.errors import AbsentError
from ldct_client.training.round_checkpoints import latest_state, save_state, state_before
from ldct_imaging.image import Pixels
from ldct_models.data.examples import Data
from ldct_models.device import choose_device
from ldct_models.networks.denoiser import Denoiser
from ldct_models.training.distributed_trainer import ParallelTrainer
from ldct_models.training.trainer import Trainer
from ldct_models.training.weighting import step_shares
from ldct_protocol.aggregation.aggregators import is_valid_update
from ldct_protocol.aggregation.server_optimisers import apply_server_optimiser
from ldct_protocol.schemas.exclusion_reason import Absence
from ldct_protocol.schemas.job import Job
from ldct_protocol.schemas.messages import MAX_LOSS

_WARM_START_RATE = 0.4
"""Of the usual learning rate, for a model that has been trained before."""


class LocalTraining:
    _TRAINER: type[Trainer] = ParallelTrainer

    def __init__(
        self, job: Job, snapshot: Snapshot, cache: SliceCache, folder: Path, *, warm: bool = False
    ) -> None:
        self.job, self._snapshot, self._cache, self._folder = job, snapshot, cache, folder
        self.denoiser = Denoiser(job.task, job.network, seed=job.seed).to(choose_device())
        gently = warm or (job.start_from and job.training.learning_rate is None)
        self._trainer = self._TRAINER(
            self.denoiser,
            step_shares(snapshot.objectives),
            job.training,
            local_layers=job.personalisation.local_layers,
            rate_factor=_WARM_START_RATE if gently else 1,
        )
        self._fresh_state = self._trainer.state()
        self._room = cache.room_for([entry for entries in snapshot.train.values() for entry in entries])

    def check_data(self) -> None:
        """Raises `AbsentError` where no objective has anything to train on."""
        self._data(1)

    def _data(self, number: int) -> Data:
        working_set, in_use = self._snapshot.working_set(self.job, number, self._room), self._entries(number)
        self._cache.fetch(in_use)
        data = {kind: self._cache.fetch(entries, in_use=in_use) for kind, entries in working_set.items()}
        if not self._trainer.usable(data):
            raise AbsentError(Absence.NO_DATA)
        return data

    def train_round(self, number: int, weights: Pixels) -> tuple[float | None, Pixels]:
        """The mean loss unless it is withheld, and the change in the weights."""
        loss, update = self._train(number, weights, state_before(self._folder, number))
        save_state(self._folder, number, self._trainer.state())
        return loss, update

    def personalised(self, weights: Pixels) -> Pixels:
        """`weights` with the site's own layers in place of the shared ones."""
        twin, (_, saved) = self._trainer.twin, latest_state(self._folder)
        if twin is None or saved is None:
            return weights
        self.denoiser.load_weights(weights)
        self._trainer.load_state(saved)
        return twin.denoiser.weights()

    def run_alone(self, start: Pixels, until: float) -> tuple[int, Pixels]:
        """Go on with the job as its only site, for at least a round and then to the monotonic time `until`.

        Returns the rounds that are done, and the weights after them.
        """
        done, saved = latest_state(self._folder)
        kept = {name[6:]: one.numpy() for name, one in (saved or {}).items() if name.startswith("alone.")}
        weights, moments = kept.pop("weights", start), kept
        while done < self.job.rounds:
            done += 1
            _, update = self._train(done, weights, saved)
            weights, moments = apply_server_optimiser(
                weights, update, moments, self.job.aggregation, self.denoiser.layout
            )
            kept = moments | {"weights": weights}
            saved = self._trainer.state() | {
                f"alone.{name}": torch.from_numpy(one) for name, one in kept.items()
            }
            save_state(self._folder, done, saved)
            if time.monotonic() >= until:
                break
        return done, weights

    def _train(
        self, number: int, weights: Pixels, saved: dict[str, Tensor] | None
    ) -> tuple[float | None, Pixels]:
        job = self.job
        self.denoiser.load_weights(weights)
        self._trainer.load_state(saved or self._fresh_state)
        if self._trainer.twin and not saved:
            self._trainer.twin.start_from_shared()
        steps = range((number - 1) * job.local_steps, number * job.local_steps)
        loss = self._take_steps(number, steps, job.rounds * job.local_steps)
        update = self.denoiser.weights() - weights
        if not (abs(loss or 0) < MAX_LOSS and is_valid_update(update)):
            raise AbsentError(Absence.DIVERGED)
        return loss, update

    def _take_steps(self, number: int, steps: range, total_steps: int) -> float | None:
        data = self._data(number)
        with ThreadPoolExecutor(1) as ahead:
            if number < self.job.rounds:
                # A failure here comes up again, and is reported, when the next round fetches these slices.
                ahead.submit(self._cache.fetch, self._entries(number + 1), in_use=self._entries(number))
            return self._trainer.train(data, steps, total_steps, [self._snapshot.seed])

    def _entries(self, number: int) -> list[Entry]:
        working_set = self._snapshot.working_set(self.job, number, self._room)
        return list(dict.fromkeys(entry for entries in working_set.values() for entry in entries))
