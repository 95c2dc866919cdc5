"""The one site worker, for simulation and deployment: approval, data and opt-outs around each instruction."""

import logging
import time
from collections.abc import Callable
from datetime import datetime

from ldct_client.data.catalogue import update_catalogue
from ldct_client.data.patient_notes import format_opt_out_warning, match_opt_outs
from ldct_client.data.skip_log import SkipLog
from ldct_client.data.slice_cache import SliceCache
from ldct_client.data.snapshot import Snapshot
from ldct_client.federation.errors import AbsentError
from ldct_client.federation.job_session import Participation
from ldct_client.federation.job_store import JobFolder, list_requests
from ldct_client.federation.secure_aggregation import MaskedRound
from ldct_client.governance.approval import require_consent, ruled_out
from ldct_client.governance.privacy_budget import PrivacyBudget
from ldct_client.home import SiteHome
from ldct_client.model_store import keep_model
from ldct_client.opt_out.registry import is_cache_outdated, purge_outdated_cache, reset_cache
from ldct_client.settings import SiteSettings
from ldct_client.training.personalisation import Finished, finish
from ldct_core.deterministic import digest
from ldct_core.disk_space import require_room
from ldct_core.errors import FedctError
from ldct_imaging.image import Pixels
from ldct_models.networks.denoiser import Denoiser
from ldct_models.training.weighting import in_words
from ldct_protocol.schemas.exclusion_reason import Absence
from ldct_protocol.schemas.messages import Instruction, Kept, Scored, Trained, Working
from ldct_protocol.schemas.site_comparison import Contender
from ldct_protocol.schemas.site_profile import Profile
from ldct_protocol.secure_aggregation.messages import Answer
from ldct_protocol.updates.fixed_point import Residues
from ldct_protocol.updates.quantisation import Octets, compress, expand

log = logging.getLogger(__name__)


_MAX_PURGES = 4


class SiteWorker:
    """Each method raises `AbsentError` where the site does not take part."""

    def __init__(self, home: SiteHome) -> None:
        self.home = home
        self._participation: Participation | None = None
        self._made_for: object = None
        self._reconciled_with = ""
        self._masked_round: MaskedRound | None = None
        self.contenders: dict[Contender, Pixels] = {}
        """More models to score at the end. Only a simulation has any."""

    def require_idle(self) -> None:
        """For a worker that does some work in the background."""

    def prepare(self, instruction: Instruction) -> Profile:
        self._require_budget(instruction, charge=False)
        return self._within_job(instruction, Participation.profile)

    def train(self, instruction: Instruction, weights: Pixels) -> tuple[Trained, Octets | None]:
        """In a masked job the update stays here, and the reply has an offer in its place."""
        job_id, number, began = instruction.job_id, instruction.round, time.monotonic()
        self._masked_round = None
        if not 1 <= number <= instruction.job.rounds:
            raise AbsentError(Absence.INCOMPATIBLE)
        folder = JobFolder(self.home, job_id)
        if instruction.masked and number <= max((sent := folder.last_sent()).masked, sent.bare):
            raise AbsentError(Absence.SUMMED)
        self._require_budget(instruction, charge=True)
        settings, layout, (trained, update) = self._within_job(
            instruction,
            lambda part: (self.home.settings(), part.denoiser.layout, part.train(number, weights)),
        )
        packed = compress(update, layout)
        log.info(
            "Job %s: round %d of %d took %.1f s%s.",
            *(job_id, number, instruction.job.rounds, time.monotonic() - began),
            "" if trained.loss is None else f", loss {trained.loss:.4f}",
        )
        if not instruction.masked:
            if self.home.key_path.exists():  # without one it will never mask
                folder.note_sent(bare=number)
            return trained, packed
        # Rounded as a bare update is, so that masking changes no bit of the model.
        self._masked_round = MaskedRound(
            self.home, settings, instruction, weights, expand(packed, layout), layout
        )
        return trained.model_copy(update={"offer": self._masked_round.offer}), None

    def mask(self, instruction: Instruction) -> tuple[Answer, Residues | None]:
        if self._masked_round is None or instruction.step is None:
            raise AbsentError(Absence.RESTARTED)
        return self._masked_round.answer(instruction, instruction.step)

    def score(self, instruction: Instruction, weights: Pixels) -> Scored:
        return Scored(validation=self._within_job(instruction, lambda part: part.score(weights)))

    def keep(self, instruction: Instruction, weights: Pixels) -> Kept | Working:
        job_id, card, folder = instruction.job_id, instruction.card, JobFolder(self.home, instruction.job_id)
        if card is None or folder.request() is None:
            raise AbsentError(Absence.INCOMPATIBLE)
        size = Denoiser(card.task, card.network).layout.size
        federated, start = weights[:size], weights[size:] if len(weights) > size else None
        keep_model(self.home, job_id, card, federated)
        # The snapshot is gone if this is done already, or if a later job has taken its place.
        if folder.snapshot_path.exists():
            try:
                outcome = self._within_job(
                    instruction, lambda part: finish(part, federated, start, self.contenders)
                )
            except AbsentError as error:
                if error.why is Absence.PAUSED:
                    raise  # it is offered the model again later
                log.warning(
                    "Job %s: no personalised model, since this site %s.", job_id, error.why.explanation
                )
                outcome = Finished(None, None)
            if isinstance(outcome, Working):
                return outcome
            if outcome.personalised is not None:
                keep_model(self.home, job_id, card, outcome.personalised, personalised=True)
            if outcome.comparison:
                folder.save_comparison(outcome.comparison)
            self.close()
            folder.clear_work()
        log.info("Job %s: the finished model is kept at this site.", job_id)
        return Kept(comparison=folder.comparison())

    def close(self) -> None:
        if self._participation:
            self._participation.close()
        self._participation = None

    def _within_job[Result](
        self, instruction: Instruction, work: Callable[[Participation], Result]
    ) -> Result:
        """If a patient opts out while `work` runs, its result is thrown away and it runs again."""
        settings = self.home.settings()
        purge_count = 0
        while True:
            try:
                result = work(self._participate(instruction, settings))
            except FileNotFoundError:
                self.close()
                purge_count += 1
                # Expected only where an opt-out purged the cache under the work.
                if purge_count > _MAX_PURGES or not is_cache_outdated(
                    self.home.cache_folder, settings.opt_out
                ):
                    raise
            else:
                if self.home.settings().opt_out == settings.opt_out:
                    return result
            finally:
                # Slices may have been prefetched after a purge, and a paused site has no next round to purge them.
                current_settings = self.home.settings()
                if current_settings.opt_out != settings.opt_out:
                    self.close()
                    purge_outdated_cache(self.home.cache_folder, current_settings.opt_out)
            settings = current_settings

    def _participate(self, instruction: Instruction, settings: SiteSettings) -> Participation:
        folder = JobFolder(self.home, instruction.job_id)
        require_consent(self.home, instruction, settings)
        if settings.paused or not settings.policy.is_open_at(datetime.now().astimezone().time()):
            raise AbsentError(Absence.PAUSED)
        require_room(self.home.folder)
        if purged := is_cache_outdated(self.home.cache_folder, settings.opt_out):
            reset_cache(self.home.cache_folder, settings.opt_out)
        if self._reconcile_snapshot(folder, settings):
            self.close()
        made_for = (
            instruction.job_id,
            instruction.job,
            settings.opt_out,
            settings.cache_gb,
            settings.evaluate_only,
        )
        if self._participation is None or purged or made_for != self._made_for:
            self.close()
            skips = SkipLog(folder)
            if not folder.snapshot_path.exists():
                self._take_snapshot(folder, instruction, settings, skips)
            snapshot = Snapshot.load(folder.snapshot_path).without(settings.opt_out)
            if settings.evaluate_only:
                snapshot = snapshot.model_copy(update={"objectives": {}})
            cache = SliceCache(self.home.cache_folder, int(settings.cache_gb * 1e9), skips.warn)
            self._participation = Participation(instruction.job, folder, snapshot, cache)
            self._made_for = made_for
        if 0 < (patients := self._participation.snapshot.training_patients) < settings.policy.min_patients:
            raise ruled_out(instruction, f"it would train on {patients} patients, under policy.min_patients")
        return self._participation

    def _compute_patient_digest(self, settings: SiteSettings) -> str:
        """Return a digest that changes whenever the patients of a snapshot may have to change."""
        path = self.home.catalogue_path
        return digest((path.stat().st_mtime_ns if path.exists() else 0, settings.opt_out)).hex()

    def _reconcile_snapshot(self, folder: JobFolder, settings: SiteSettings) -> bool:
        """Apply to a running job what the catalogue has since learnt of its patients; return whether it changed."""
        patient_digest = self._compute_patient_digest(settings)
        if patient_digest == self._reconciled_with or not folder.snapshot_path.exists():
            return False
        snapshot = reconciled = Snapshot.load(folder.snapshot_path)
        if snapshot.reconciled_with != patient_digest:
            try:
                reconciled = snapshot.reconcile_patients(update_catalogue(self.home, settings).archive)
            except FedctError as error:  # the job can go on from the cache while a share is unavailable
                log.warning("The job's patients cannot be checked against the catalogue: %s", error)
                return False
            patient_digest = self._compute_patient_digest(settings)
            reconciled.model_copy(update={"reconciled_with": patient_digest}).save(folder.snapshot_path)
        self._reconciled_with = patient_digest
        return reconciled != snapshot

    def _require_budget(self, instruction: Instruction, *, charge: bool) -> None:
        # A refusal costs nothing.
        if instruction.job.protection.privacy and self._within_job(instruction, lambda part: part.training):
            budget = PrivacyBudget(self.home, self.home.settings().policy)
            if objection := budget.objection_to(instruction.job_id, instruction.job):
                raise ruled_out(instruction, objection, Absence.BUDGET)
            if charge:
                budget.charge_round(instruction.job_id, instruction.job)

    def _take_snapshot(
        self, folder: JobFolder, instruction: Instruction, settings: SiteSettings, skips: SkipLog
    ) -> None:
        # A coordinator runs one job at a time, so the others have ended.
        for request in list_requests(self.home):
            JobFolder(self.home, request.id).clear_work()
        catalogue = update_catalogue(self.home, settings)
        if left_out := catalogue.archive.left_out:
            skips.record(left_out)
            log.info(
                "Job %s: %d files are left out; %s names them.",
                instruction.job_id,
                len(left_out),
                folder.skipped_path,
            )
        try:
            snapshot = Snapshot.take(catalogue, instruction.job, instruction.job.role_with(settings))
        except AbsentError as error:
            log.warning("Job %s: this site %s. See 'fedct scan'.", instruction.job_id, error.why.explanation)
            raise
        snapshot = snapshot.model_copy(update={"reconciled_with": self._compute_patient_digest(settings)})
        snapshot.save(folder.snapshot_path)
        if warning := format_opt_out_warning(match_opt_outs(catalogue.archive, settings.opt_out)):
            log.warning("Job %s: %s", instruction.job_id, warning)
        log.info(
            "Job %s: %s; held out for validation: %s.",
            instruction.job_id,
            "differential privacy" if instruction.job.protection.privacy else in_words(snapshot.objectives),
            snapshot.held_out,
        )
