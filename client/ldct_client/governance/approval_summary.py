"""What a job would use and send, for the person who decides on it."""

from ldct_client.data.catalogue import Catalogue
from ldct_client.data.snapshot import Snapshot
from ldct_client.federation.errors import AbsentError
from ldct_client.federation.job_store import Request
from ldct_client.governance.privacy_budget import PrivacyBudget
from ldct_client.home import SiteHome
from ldct_client.settings import SiteSettings
from ldct_core.errors import FedctError
from ldct_models.training.weighting import in_words
from ldct_protocol.schemas.protection import masking_in_words, privacy_in_words


def terms(home: SiteHome, request: Request, catalogue: Catalogue) -> list[str]:
    job, settings = request.job, home.settings()
    trains = not job.role_with(settings).evaluate_only
    lines = [_uses(request, settings, catalogue)]
    if not trains:
        lines.append("It sends scores and no weights.")
    else:
        lines.append(
            f"It takes {job.steps_in_all} steps of the {job.network.name} network, "
            f"each on {job.training.batch_size} patches"
            + (" of each patient drawn." if job.protection.privacy else ".")
        )
        lines.append(
            "It sends noisy weight updates and the kind of device, and no scores or counts."
            if job.protection.privacy
            else "It sends weight updates, losses, scores, counts of slices, and the kinds of scan and device."
        )
        lines += [masking_in_words(masked=request.masked), privacy_in_words(job.protection.privacy)]
    if job.protection.privacy and trains:
        lines.append(_cost(home, request, settings))
    if objection := settings.policy.objection_to(job, masked=request.masked, trains=trains):
        lines.append(f"This site's policy rules it out, approved or not: {objection}.")
    return lines


def _uses(request: Request, settings: SiteSettings, catalogue: Catalogue) -> str:
    try:
        snapshot = Snapshot.take(catalogue, request.job, request.job.role_with(settings))
    except AbsentError as error:
        return f"It uses nothing, since this site {error.why.explanation}."
    scored, patients = (
        len(snapshot.validation) + len(snapshot.test),
        _counted(snapshot.training_patients, "patient"),
    )
    if not snapshot.objectives:
        return f"It scores {_counted(scored, 'slice')}."
    if request.job.protection.privacy:
        return f"It trains on {_counted(sum(map(len, snapshot.train.values())), 'slice')} of {patients}."
    held_out = _counted(scored, "other slice")
    return f"It trains with {in_words(snapshot.objectives)} of {patients}, and scores {held_out}."


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _cost(home: SiteHome, request: Request, settings: SiteSettings) -> str:
    try:
        budget = PrivacyBudget(home, settings.policy)
        after = budget.spent_after(request.id, request.job)
    except FedctError as error:
        return str(error)
    return f"This site's epsilon would go from {budget.spent:.2f} to {after:.2f}, of {settings.policy.epsilon:g}."
