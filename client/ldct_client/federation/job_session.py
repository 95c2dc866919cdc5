"""One site's part in one job: score the model that came, and train on from it."""

import time
from concurrent.futures import ThreadPoolExecutor

from ldct_client.data.slice_cache import SliceCache
from ldct_client.data.snapshot import Snapshot
from ldct_client.federation.errors import AbsentError
from ldct_client.federation.job_store import JobFolder
from ldct_client.training.dp_training import PrivateTraining
from ldct_client.training.local_training import LocalTraining
from ldct_core.atomic_files import write_file
from ldct_imaging.image import Pixels
from ldct_imaging.metrics.full_reference import Scores
from ldct_models.device import choose_device
from ldct_models.evaluation.validation_set import HeldOut
from ldct_models.model_card import ModelCard
from ldct_models.model_file import encode_model
from ldct_models.networks.denoiser import Denoiser
from ldct_protocol.schemas.exclusion_reason import Absence
from ldct_protocol.schemas.job import Job
from ldct_protocol.schemas.messages import Trained, Validation
from ldct_protocol.schemas.site_profile import SOFTWARE, Profile

_VALIDATION_SHARE = 0.1
"""Pixels scored for each pixel trained on. Training costs three times as much a pixel, so this is 3% of a round."""
_VALIDATION_REGIONS = range(4, 257)
_REGION = 96


class Participation:
    """Holds nothing that it cannot get back from the job's folder, so a site may restart at any time."""

    def __init__(self, job: Job, folder: JobFolder, snapshot: Snapshot, cache: SliceCache) -> None:
        self.job, self.folder, self.snapshot, self.cache = job, folder, snapshot, cache
        training = PrivateTraining if job.protection.privacy else LocalTraining
        self.training = training(job, snapshot, cache, folder.work_folder) if snapshot.objectives else None
        self.denoiser = Denoiser(job.task, job.network).to(choose_device())
        trained_pixels = job.local_steps * job.training.batch_size * job.training.patch_size**2
        count = round(_VALIDATION_SHARE * trained_pixels / _REGION**2)
        regions = self._validation_regions(min(max(count, _VALIDATION_REGIONS[0]), _VALIDATION_REGIONS[-1]))
        self._validation: tuple[HeldOut, Scores] | None = (
            (regions, regions.score_input(self.denoiser.task.window)) if regions else None
        )

    def profile(self) -> Profile:
        if self.training:
            self.training.check_data()
        elif not self._validation:
            raise AbsentError(Absence.NO_DATA)
        device = self.denoiser.device.type
        return Profile(
            objectives=self.snapshot.objectives,
            reference=self.snapshot.reference,
            validation=self.snapshot.held_out if self._validation else "none",
            device=device if device in ("cuda", "mps", "cpu") else "other",
            scans=self.snapshot.scans,
            withheld=bool(self.job.protection.privacy),
            software=SOFTWARE,
        )

    def score(self, weights: Pixels) -> Validation | None:
        if self._validation is None:
            return None
        regions, untouched = self._validation
        return Validation(input=untouched, output=self.score_on(regions, weights))

    def score_on(self, regions: HeldOut, weights: Pixels) -> Scores:
        self.denoiser.load_weights(weights)
        try:
            return regions.score_output(self.denoiser)
        except ValueError:  # the scores are not finite
            raise AbsentError(Absence.DIVERGED) from None

    def train(self, number: int, weights: Pixels) -> tuple[Trained, Pixels]:
        if self.training is None:
            raise AbsentError(Absence.EVALUATES_ONLY)
        start_time = time.monotonic()
        # Scores are computed on the host, which would otherwise leave a GPU idle for much of a short round.
        with ThreadPoolExecutor(1) as executor:
            scoring = executor.submit(self._score_and_store, number - 1, weights)
            if self.denoiser.device.type == "cpu":
                scoring.result()  # there, it would only compete with training for the cores
            loss, update = self.training.train_round(number, weights)
            validation = scoring.result()
        seconds = None if self.job.protection.privacy else time.monotonic() - start_time
        return Trained(validation=validation, loss=loss, seconds=seconds), update

    def _score_and_store(self, number: int, weights: Pixels) -> Validation | None:
        validation = self.score(weights)
        self.keep_for_viewing(number, weights)
        return validation

    def keep_for_viewing(self, number: int, weights: Pixels) -> None:
        """The models of rounds 1, 2, 4, 8 and so on, since the early ones differ most."""
        if number.bit_count() == 1:
            self.denoiser.load_weights(weights)
            content = encode_model(
                self.denoiser, ModelCard(task=self.job.task, network=self.denoiser.settings)
            )
            write_file(self.folder.rounds_folder / f"{number:06d}.safetensors", content)

    def _validation_regions(self, count: int) -> HeldOut | None:
        entries = self.snapshot.validation
        examples = self.cache.fetch(entries[: self.cache.room_for(entries)])
        regions = HeldOut.regions(self.snapshot.reference, examples, count, _REGION) if examples else None
        return regions if regions and regions.measured.any() else None

    def close(self) -> None:
        self.cache.close()
