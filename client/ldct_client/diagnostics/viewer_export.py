"""A job's models at work on the site's own validation slices, as a page that stays at the site."""

from pathlib import Path

from ldct_client.data.catalogue import update_catalogue
from ldct_client.data.snapshot import Snapshot
from ldct_client.federation.errors import AbsentError
from ldct_client.federation.job_store import JobFolder
from ldct_client.home import SiteHome
from ldct_client.model_store import model_path
from ldct_core.atomic_files import write_file
from ldct_core.errors import FedctError
from ldct_core.progress import Progress, silent
from ldct_imaging.dicom.frames import Skipped
from ldct_imaging.dicom.reader import Reader
from ldct_models.evaluation.validation_set import HeldOut
from ldct_models.model_file import load_model
from ldct_models.networks.denoiser import Denoiser
from ldct_models.tasks import TASKS
from ldct_models.viewer.page import viewer_page
from ldct_models.viewer.slices import ShownSlice, each_channel
from ldct_protocol.schemas.job import Job
from ldct_protocol.schemas.protection import Protection

_NOISY_REGION = 256
"""Inserted noise is true to one part of a slice at a time."""


def write_view(
    home: SiteHome, job_id: str, count: int, progress: Progress = silent
) -> tuple[Path, list[Skipped]]:
    """The page goes in the cache, so that an opt-out and leaving both remove it."""
    folder, opt_out = JobFolder(home, job_id), home.settings().opt_out
    request, models = folder.request(), _models(home, job_id)
    if request is None or not models:
        raise FedctError(f"This site has no model from job {job_id} yet. 'fedct site jobs' lists its jobs.")
    slices, skipped = _validation_slices(home, request.job, count, progress)
    note = "These are this site's own validation slices. The file holds patients' images, so keep it here."
    path = home.cache_folder / f"view-{job_id}.html"
    write_file(
        path, viewer_page(request.job.name or f"Job {job_id}", note, slices, models, progress), private=True
    )
    if home.settings().opt_out != opt_out:
        path.unlink(missing_ok=True)
        raise FedctError("A patient opted out while the page was being made. Run this again.")
    return path, skipped


def _models(home: SiteHome, job_id: str) -> dict[str, Denoiser]:
    paths = {
        f"Round {int(path.stem)}": path
        for path in sorted(JobFolder(home, job_id).rounds_folder.glob("*.safetensors"))
    }
    paths |= {"Final": model_path(home, job_id), "Personalised": model_path(home, job_id, personalised=True)}
    return {label: load_model(path).denoiser for label, path in paths.items() if path.exists()}


def _validation_slices(
    home: SiteHome, job: Job, count: int, progress: Progress
) -> tuple[list[ShownSlice], list[Skipped]]:
    settings, slices, skipped = home.settings(), list[ShownSlice](), list[Skipped]()
    catalogue = update_catalogue(home, settings, progress=progress)
    try:
        snapshot = Snapshot.take(
            catalogue, job.model_copy(update={"protection": Protection()}), job.role_with(settings)
        )
    except AbsentError as error:
        raise FedctError(f"There is nothing to show: this site {error.why.explanation}.") from None
    with Reader() as reader:
        for number, entry in enumerate(snapshot.without(settings.opt_out).validation[:count], 1):
            if isinstance(example := entry.decode(reader), Skipped):
                skipped.append(example)
                continue
            size = max(example.planes().shape[1:])
            size = min(size, _NOISY_REGION) if snapshot.reference == "inserted noise" else size
            if (held := HeldOut.regions(snapshot.reference, [example], 1, size)).measured.any():
                slices += each_channel(f"Slice {number}", TASKS[job.task], held, snapshot.reference)
    if not slices:
        raise FedctError("There is nothing to show: this site has no validation slice that can be read.")
    return slices, skipped
