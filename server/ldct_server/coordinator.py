"""The coordinator process: the sites' endpoint, the dashboard, and one job after another."""

import gc
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fastapi import HTTPException
from sqlalchemy.exc import OperationalError

from ldct_core.atomic_files import sole_process
from ldct_core.disk_space import is_full_disk
from ldct_core.errors import FedctError
from ldct_protocol.flower.base_grid import online_sites
from ldct_protocol.flower.fleet_endpoint import FleetEndpoint
from ldct_protocol.flower.fleet_grid import FleetGrid
from ldct_protocol.flower.serialisation import bare_context
from ldct_protocol.schemas.invitation import ENROL_PATH, Enrolment
from ldct_protocol.security.keys import checked_public_pem
from ldct_server.asgi_server import serving
from ldct_server.dashboard.app import serving_dashboard
from ldct_server.home import ServerHome
from ldct_server.jobs.model_delivery import deliver_model
from ldct_server.jobs.report_worker import reporting_in_background
from ldct_server.membership.presence import recording_presence
from ldct_server.membership.revocation import expelling_revoked_sites
from ldct_server.rounds.server_app import build_server_app
from ldct_server.store import Store
from ldct_server.store.tables import JobState
from ldct_server.workspace import Workspace

log = logging.getLogger(__name__)

_IDLE_S = 0.2
_AFTER_OUTAGE_S = 5.0
_DELIVER_AGAIN_S = 300.0


def run_coordinator(home: ServerHome, stopping: Callable[[], bool]) -> None:
    """Run until interrupted or `stopping`. A job that was under way continues from its last committed round."""
    with (
        sole_process(home.folder, "A coordinator"),
        home.workspace() as workspace,
        serving_fleet(home, workspace.store) as grid,
        serving_dashboard(workspace, home) as dashboard_url,
        recording_presence(grid, workspace.store),
        reporting_in_background(home, workspace),
    ):
        gc.freeze()  # a full collection would walk all of torch, and stall a round or a page for 100 ms
        log.info("Sites connect to %s. The dashboard is at %s", home.settings.url, dashboard_url)
        if not workspace.store.accounts.users():
            log.info(
                "Nobody can sign in yet. Run: fedct server user add NAME --role admin --home %s", home.folder
            )
        offered_at: dict[tuple[str, str], float] = {}
        while not stopping():
            try:
                row = workspace.store.jobs.next_unfinished()
                if row and row.state != JobState.PAUSED:
                    _run_job(grid, workspace, row.id, stopping)
                else:
                    _deliver_owed_models(grid, workspace, offered_at)
                    time.sleep(_IDLE_S)
            except (OperationalError, OSError, FedctError) as error:
                log.error("Storage failed, and will be tried again: %s", getattr(error, "orig", error))
                time.sleep(_AFTER_OUTAGE_S)


@contextmanager
def serving_fleet(home: ServerHome, store: Store) -> Iterator[FleetGrid]:
    grid = FleetGrid()
    for name, key in store.sites.public_keys().items():
        grid.admit(name, key)
    endpoint = FleetEndpoint(grid)

    @endpoint.app.post(ENROL_PATH, status_code=204)
    def enrol(enrolment: Enrolment) -> None:
        try:
            key = checked_public_pem(enrolment.public_key_pem)
            name = store.sites.enrol(enrolment.secret, key)
        except ValueError:
            raise HTTPException(400, "The public key is not a P-256 key in PEM.") from None
        except FedctError as error:
            raise HTTPException(403, str(error)) from None
        grid.admit(name, key)
        log.info("The site %s has joined.", name)

    settings = home.settings
    with (
        serving(endpoint.app, settings.listen_address, settings.port, identity=home.issue_certificate),
        expelling_revoked_sites(grid, store),
    ):
        try:
            yield grid
        finally:
            endpoint.close()


def _run_job(grid: FleetGrid, workspace: Workspace, job_id: str, stopping: Callable[[], bool]) -> None:
    def between_rounds(_stage: str, _done: int, _total: int) -> None:
        if stopping():
            raise KeyboardInterrupt

    log.info("Job %s begins.", job_id)
    jobs = workspace.store.jobs
    try:
        build_server_app(workspace, job_id, between_rounds)(grid, bare_context())
        log.info("Job %s is %s.", job_id, jobs.get(job_id).state)
    except FedctError as error:
        log.error("Job %s failed. %s", job_id, error)
    except Exception as error:
        if isinstance(error, OperationalError) or is_full_disk(error):
            raise
        if stopping():  # the interrupt broke something on its way out, which is no fault of the job
            return
        log.exception("Job %s failed.", job_id)
        cause = error.strerror if isinstance(error, OSError) else type(error).__name__
        jobs.set_state(job_id, JobState.FAILED, f"The coordinator failed ({cause}); its log has the details.")


def _deliver_owed_models(
    grid: FleetGrid, workspace: Workspace, offered_at: dict[tuple[str, str], float]
) -> None:
    online, now = online_sites(grid), time.monotonic()
    owed = defaultdict(list)
    for row in workspace.store.jobs.owed_models():
        if (
            row.site in online
            and now - offered_at.get((row.job_id, row.site), -_DELIVER_AGAIN_S) >= _DELIVER_AGAIN_S
        ):
            offered_at[row.job_id, row.site] = now
            owed[row.job_id].append(row.site)
    for job_id, sites in owed.items():
        deliver_model(grid, workspace, job_id, sites)
