"""Whether a site's people and its policy allow a job."""

import logging

from ldct_client.federation.errors import AbsentError
from ldct_client.federation.job_store import JobFolder
from ldct_client.home import SiteHome
from ldct_client.settings import SiteSettings
from ldct_protocol.schemas.exclusion_reason import Absence
from ldct_protocol.schemas.messages import Instruction
from ldct_protocol.schemas.protection import masking_in_words

log = logging.getLogger(__name__)


def require_consent(home: SiteHome, instruction: Instruction, settings: SiteSettings) -> None:
    job, masked, folder = instruction.job, instruction.masked, JobFolder(home, instruction.job_id)
    request = folder.request()
    objection = settings.policy.objection_to(
        job, masked=masked, trains=not job.role_with(settings).evaluate_only
    )
    if not masked and (job.protection.secure_aggregation == "on" or folder.last_sent().masked):
        raise ruled_out(instruction, "it was to use secure aggregation, and no longer does")
    if request is None or request.job != job or request.masked != masked:
        request = folder.ask(job, masked=masked)
        log.log(
            logging.WARNING if settings.coordinator and not masked else logging.INFO,
            "Job %s: %s",
            request.id,
            masking_in_words(masked=masked),
        )
        if request.decision == "pending" and not settings.auto_approve and not objection:
            log.warning("Job %s waits for approval. See 'fedct site jobs'.", request.id)
    if objection:
        raise ruled_out(instruction, objection)
    if request.decision == "rejected":
        raise AbsentError(Absence.REJECTED)
    if request.decision == "pending":
        if not settings.auto_approve:
            raise AbsentError(Absence.AWAITING_APPROVAL)
        folder.decide("approved", by="auto_approve")


def ruled_out(instruction: Instruction, why: str, absence: Absence = Absence.POLICY) -> AbsentError:
    log.warning("Job %s is ruled out: %s.", instruction.job_id, why)
    return AbsentError(absence)
