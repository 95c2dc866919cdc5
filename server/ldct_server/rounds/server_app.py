"""The one round loop, as a Flower ServerApp. Only the Grid differs between simulation and deployment."""

import logging
from statistics import fmean

from ldct_core.errors import FedctError
from ldct_core.progress import Progress, silent
from ldct_protocol.flower import ConfigRecord, Context, Grid, ServerApp
from ldct_protocol.schemas.exclusion_reason import Absence
from ldct_server.jobs.model_card import complete_card
from ldct_server.jobs.model_delivery import deliver_model
from ldct_server.rounds.site_manager import describe_absences
from ldct_server.rounds.strategy import FederatedStrategy
from ldct_server.store.jobs import HaltedError
from ldct_server.store.tables import JobState
from ldct_server.workspace import Workspace

log = logging.getLogger(__name__)

_MAX_FAULTY_ATTEMPTS = 3
_MAX_ATTEMPTS = 30
_OUTAGES = {Absence.OFFLINE, Absence.PAUSED, Absence.RESTARTED, Absence.SUMMED, Absence.DISK_FULL}


def build_server_app(workspace: Workspace, job_id: str, progress: Progress = silent) -> ServerApp:
    """Takes the job to its end or to a pause. If it fails, SQL has the reason and `FedctError` is raised."""
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        jobs = workspace.store.jobs
        try:
            _run_rounds(grid, FederatedStrategy(workspace, job_id), job_id, progress)
            if not workspace.store.history.has_trained(job_id):
                raise FedctError(f"No round changed the model. In the last, {jobs.rounds(job_id)[-1].void}.")
            complete_card(workspace, job_id)
            jobs.set_state(job_id, JobState.RUNNING, "the sites are personalising and scoring the model")
            owed = [row.site for row in jobs.participants(job_id) if row.contributed]
            deliver_model(grid, workspace, job_id, owed, progress)
        except HaltedError:
            return
        except FedctError as error:
            jobs.set_state(job_id, JobState.FAILED, str(error))
            raise
        jobs.set_state(job_id, JobState.COMPLETED)

    return app


def _run_rounds(grid: Grid, strategy: FederatedStrategy, job_id: str, progress: Progress) -> None:
    """Flower's own `Strategy.start` can neither resume a job nor repeat a round."""
    job = strategy.job
    attempts = faulty_attempts = 0
    while (number := strategy.committed_round + 1) <= job.rounds:
        progress("Training", number - 1, job.rounds)
        messages = strategy.configure_train(number, strategy.arrays, ConfigRecord(), grid)
        strategy.aggregate_train(number, grid.send_and_receive(messages, timeout=job.round_deadline_s))
        absences, losses, setback = strategy.attempt
        left_out = f" Left out: {describe_absences(absences)}." if absences else ""
        if not setback:
            attempts = faulty_attempts = 0
            known = [loss for loss in losses if loss is not None]
            log.log(
                logging.WARNING if absences else logging.INFO,
                "Job %s: round %d of %d, %d sites%s.%s",
                *(
                    job_id,
                    number,
                    job.rounds,
                    len(losses),
                    f", loss {fmean(known):.4f}" if known else "",
                    left_out,
                ),
            )
            continue
        whys, is_void = {absent.why for absent in absences.values()}, strategy.committed_round == number
        attempts += not (is_void and Absence.SUMMED in whys)
        faulty_attempts += _OUTAGES.isdisjoint(whys)
        if faulty_attempts >= _MAX_FAULTY_ATTEMPTS or attempts >= _MAX_ATTEMPTS:
            raise FedctError(f"{attempts} attempts in a row failed. In round {number}, {setback}.{left_out}")
        outcome = "leaves the model as it was" if is_void else "is repeated"
        log.warning("Job %s: round %d %s, since %s.%s", job_id, number, outcome, setback, left_out)
    arrays = strategy.arrays
    messages = strategy.configure_evaluate(job.rounds, arrays, ConfigRecord(), grid)
    strategy.aggregate_evaluate(job.rounds, grid.send_and_receive(messages, timeout=job.round_deadline_s))
    progress("Training", job.rounds, job.rounds)
