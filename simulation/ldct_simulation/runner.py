"""Run a job with the real ServerApp and ClientApp, on a Grid inside this process."""

import logging
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import quote

import torch

from ldct_client.data.catalogue import update_catalogue
from ldct_client.data.snapshot import Snapshot
from ldct_client.federation.client_app import build_client_app, handler_for
from ldct_client.federation.errors import AbsentError
from ldct_client.federation.worker import SiteWorker
from ldct_client.governance.privacy_budget import planned_spending
from ldct_client.home import SiteHome
from ldct_client.model_store import export_model, model_path
from ldct_client.settings import SiteSettings
from ldct_core.atomic_files import write_file
from ldct_core.errors import FedctError
from ldct_core.progress import Progress, silent
from ldct_imaging.archive.scan import Archive
from ldct_models.device import choose_device, cores_shared_between
from ldct_models.losses.perceptual import Vgg
from ldct_models.methods import METHODS, OBJECTIVES
from ldct_models.model_file import load_model
from ldct_models.networks.denoiser import Denoiser
from ldct_models.training.local_layers import require_layers
from ldct_protocol.flower.local_grid import LocalGrid
from ldct_protocol.flower.serialisation import bare_context
from ldct_protocol.schemas.exclusion_reason import Absence
from ldct_protocol.schemas.job import Job
from ldct_protocol.schemas.submission import Submission
from ldct_protocol.secure_aggregation.messages import FEWEST_SITES
from ldct_protocol.security.keys import new_key, private_pem, public_pem
from ldct_server.membership.presence import recording_presence
from ldct_server.rounds.server_app import build_server_app
from ldct_server.workspace import Workspace
from ldct_simulation.centralised_baseline import train_pooled

log = logging.getLogger(__name__)

MODEL_FILE = "model.safetensors"
PERSONALISED_FOLDER = "personalised"

_NAMED_SKIPS = 5


def simulate(
    submission: Submission,
    sites: Mapping[str, SiteSettings],
    workspace: Workspace,
    *,
    progress: Progress = silent,
    on_start: Callable[[], None] = lambda: None,
) -> str:
    """Train, write the models in the workspace, and return the job's id. `on_start` follows the checks."""
    job = submission.job
    job.require_sites(sites)
    choose_device()
    require_layers(Denoiser(job.task, job.network), job.personalisation.local_layers)
    if job.method == "calcification" and (vgg := job.training.calcification.vgg):
        Vgg.installed(vgg)
    with ExitStack() as stack:
        # The sites' homes hold patients' pixels, so they are kept out of a run folder that may be passed on.
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fedct-sites-")))
        homes = {name: SiteHome.create(scratch / str(index), sites[name]) for index, name in enumerate(sites)}
        snapshots = [_checked_snapshot(job.seen_by(name), home, progress) for name, home in homes.items()]
        training = sum(bool(snapshot.objectives) for snapshot in snapshots)
        if training < (job.min_sites or 1):
            raise FedctError(
                f"The job needs {job.min_sites or 1} sites that train (min_sites), and has {training}."
            )
        if job.protection.secure_aggregation == "on" and training < FEWEST_SITES:
            raise FedctError(
                f"Secure aggregation needs {FEWEST_SITES} sites that train, and there are {training}."
            )
        if job.protection.privacy:
            planned_spending(job)  # a missing extra should show now

        workspace.store.sites.add_keyless(sites)
        if job.protection.secure_aggregation == "on":
            _give_keys(homes, workspace)
        # A simulated site that drops out is a fault, not an outage to train through.
        job = job.model_copy(update={"min_sites": job.min_sites or training, "wait_deadline_s": 1.0})
        # The id follows from the job, so that equal runs write equal files.
        job_id = workspace.submit(submission._replace(job=job), job_id=job.digest[:12])
        on_start()
        workers = {name: stack.enter_context(closing(SiteWorker(home))) for name, home in homes.items()}
        if job.compare and training > 1:
            start = load_model(workspace.start_model(job_id)).denoiser.weights() if job.start_from else None
            pooled = train_pooled(job, snapshots, start, scratch / "pooled", progress)
            for worker in workers.values():
                worker.contenders["pooled"] = pooled
        _federate(workers, workspace, job_id, progress)

        workspace.export(job_id, workspace.folder / MODEL_FILE)
        for name, home in homes.items():
            if model_path(home, job_id, personalised=True).exists():
                target = workspace.folder / PERSONALISED_FOLDER / f"{quote(name, safe=' ()')}.safetensors"
                export_model(home, job_id, target, personalised=True)
    return job_id


def _give_keys(homes: Mapping[str, SiteHome], workspace: Workspace) -> None:
    """Sites without keys do not mask, which gives the same model sooner."""
    for name, home in homes.items():
        write_file(home.key_path, private_pem(key := new_key()), private=True)
        secret = workspace.store.sites.invite(name, valid_s=60, replace=True)
        workspace.store.sites.enrol(secret, public_pem(key.public_key()))


def _federate(
    workers: Mapping[str, SiteWorker], workspace: Workspace, job_id: str, progress: Progress
) -> None:
    # With a few more sites than cores, sharing the cores between all of them leaves none idle.
    cores = torch.get_num_threads()
    threads = len(workers) if len(workers) <= 2 * cores else cores
    with cores_shared_between(threads), ExitStack() as stack:
        executor = ThreadPoolExecutor(threads)
        stack.callback(executor.shutdown, cancel_futures=True)
        grid = LocalGrid(
            {name: build_client_app(handler_for(worker)) for name, worker in workers.items()}, executor
        )
        with recording_presence(grid, workspace.store):
            build_server_app(workspace, job_id, progress)(grid, bare_context())


def _checked_snapshot(job: Job, home: SiteHome, progress: Progress) -> Snapshot:
    settings = home.settings()
    catalogue, role = update_catalogue(home, settings, progress=progress), job.role_with(settings)
    catalogue.archive.require_series()
    try:
        snapshot = Snapshot.take(catalogue, job, role)
    except AbsentError as error:
        method = METHODS[job.method]
        if error.why is Absence.EVALUATES_ONLY:
            raise FedctError(
                f"{settings.data} only evaluates, and differential privacy withholds scores."
            ) from None
        if error.why is Absence.PINNED and role.objective:
            fault = f"is pinned to {role.objective}, which the method {method.name} does not have"
            if (pinned := OBJECTIVES[role.objective]) in method.objectives:
                fault = f"is pinned to {pinned.name}, which needs {pinned.needs_in_words}"
        else:
            fault = f"holds nothing for the method {method.name}, which needs {method.needs_in_words}"
        if job.task == "material-pair":
            fault += ", at two energies that the site's settings declare"
        raise FedctError(f"{settings.data} {fault}. See 'fedct scan'.") from None
    name_left_out(catalogue.archive)
    return snapshot


def name_left_out(archive: Archive) -> None:
    for skipped in archive.left_out[:_NAMED_SKIPS]:
        log.warning("Left out %s: %s.", *skipped)
    if (more := len(archive.left_out) - _NAMED_SKIPS) > 0:
        log.warning("Left out %d more files in %s; 'fedct scan' names them.", more, archive.root)
