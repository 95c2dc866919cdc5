"""One job: each site's part, curves and absences."""

import math
from typing import Any

from pydantic import BaseModel

from ldct_imaging.metrics.full_reference import Scores
from ldct_models.report.schema import Verdict
from ldct_models.tasks import TASKS
from ldct_models.training.weighting import site_weights
from ldct_protocol.aggregation.site_weights import apply_minimum_weight
from ldct_protocol.schemas.exclusion_reason import absence_in_words
from ldct_protocol.schemas.protection import masking_in_words, privacy_in_words
from ldct_protocol.schemas.site_comparison import Comparison
from ldct_protocol.schemas.site_profile import Profile
from ldct_server.store.history import FIGURES
from ldct_server.store.tables import JobRow, ParticipantRow
from ldct_server.views.data_summary import Holding, holdings
from ldct_server.views.status import JobSummary, summarise
from ldct_server.workspace import Workspace

_MOST_POINTS = 4000
_MOST_ROUNDS = 400
_COLUMNS = ("round", "site", "absence", *FIGURES)


class Participant(BaseModel):
    name: str
    profile: Profile | None
    """With exact counts, which only the command line shows."""
    data: list[Holding]
    device: str | None
    reference: str | None
    """What its scores are made with."""
    absence: str
    """Why it is not in the job or its latest round, in words; empty where it is."""
    weight: float | None = None
    """Its share of the mean update, at the start, with every site present and equal losses."""
    comparison: Comparison | None
    input_psnr: float | None = None
    input_ssim: float | None = None
    input_rmse_hu: float | None = None
    loss: list[float | None]
    """For each of the job's `shown_rounds`, as are the three scores."""
    psnr: list[float | None]
    ssim: list[float | None]
    rmse_hu: list[float | None]


class Omission(BaseModel):
    site: str | None
    """None where the round left the model as it was."""
    why: str
    rounds: int
    last_round: int


class JobDetail(BaseModel):
    job: JobSummary
    settings: dict[str, Any]
    window: str
    """What images are clipped to for every score."""
    unit: str
    protections: list[str]
    shown_rounds: list[int]
    sites: list[Participant]
    omissions: list[Omission]
    checkpoints: list[int]
    """The rounds whose models are kept."""
    report: Verdict | None


def job_detail(workspace: Workspace, job_id: str, *, whole: bool = True) -> JobDetail:
    """Unless `whole`, it has only as many rounds as a chart can show, and no exact counts."""
    store = workspace.store
    row, rows = store.jobs.get(job_id), store.jobs.participants(job_id)
    job, shown = row.job, list(range(row.round + 1)) if whole else thinned_rounds(row, len(rows))
    sites = {one.site: _participant(one, len(shown)) for one in rows}
    training = {
        name: one.profile.objectives for name, one in sites.items() if one.profile and one.profile.objectives
    }
    for name, weight in apply_minimum_weight(site_weights(training)).items() if training else ():
        sites[name].weight = weight
    places, inputs, absences = {number: at for at, number in enumerate(shown)}, {}, {}
    for number, name, absence, loss, psnr, ssim, rmse_hu, *before in store.history.metrics(
        job_id, _COLUMNS, None if whole else shown
    ):
        if (at := places.get(number)) is not None and (site := sites.get(name)):  # else the job has moved on
            site.loss[at], site.psnr[at], site.ssim[at], site.rmse_hu[at] = loss, psnr, ssim, rmse_hu
            absences[name] = absence
            if psnr is not None:
                inputs[name] = before
    for name, site in sites.items():
        site.input_psnr, site.input_ssim, site.input_rmse_hu = inputs.get(
            name, [None] * len(Scores.model_fields)
        )
        site.absence = absence_in_words(absences[name]) if name in absences else site.absence
        site.profile = site.profile if whole else None
    omissions = [
        *(
            Omission(site=None, why=why, rounds=count, last_round=last)
            for why, count, last in store.history.void_rounds(job_id)
        ),
        *(
            Omission(site=site, why=absence_in_words(why), rounds=count, last_round=last)
            for site, why, count, last in store.history.absences(job_id)
        ),
    ]
    robust = (
        []
        if job.aggregation.combine == "mean"
        else [f"Updates are combined by their {job.aggregation.combine}."]
    )
    return JobDetail(
        job=summarise(store, row),
        settings=job.model_dump(mode="json"),
        window=TASKS[job.task].window_in_words,
        unit=TASKS[job.task].unit,
        protections=[_masking(workspace, row), privacy_in_words(job.protection.privacy), *robust],
        shown_rounds=shown,
        report=row.report,
        sites=list(sites.values()),
        omissions=sorted(omissions, key=lambda one: -one.last_round),
        checkpoints=workspace.kept_rounds(row) if store.history.has_trained(job_id) else [],
    )


def thinned_rounds(row: JobRow, sites: int) -> list[int]:
    """Evenly spaced, with the best and the last two: the last has a loss, and the one before has scores."""
    most = min(_MOST_ROUNDS, max(_MOST_POINTS // max(sites, 1), 20))
    stride = 2 ** math.ceil(math.log2(max(row.round / most, 1)))
    return sorted({*range(0, row.round, stride), row.best_round or 0, max(row.round - 1, 0), row.round})


def _masking(workspace: Workspace, row: JobRow) -> str:
    if (
        not row.round
        and row.state in ("queued", "paused", "cancelled")
        and row.job.protection.secure_aggregation != "off"
    ):
        return "Secure aggregation is settled when the job begins."
    if row.masked and (bare := workspace.store.history.bare_rounds(row.id)):
        return f"Secure aggregation is on now, but was OFF up to round {bare}."
    return masking_in_words(masked=row.masked)


def _participant(row: ParticipantRow, points: int) -> Participant:
    profile = Profile.model_validate(row.profile) if row.profile else None
    return Participant(
        name=row.site,
        profile=profile,
        data=holdings(profile),
        device=profile and profile.device,
        reference=profile.reference if profile and profile.validation != "none" else None,
        comparison=row.comparison,
        absence=absence_in_words(row.absence),
        **{name: [None] * points for name in ("loss", "psnr", "ssim", "rmse_hu")},
    )
