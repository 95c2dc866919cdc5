"""Give each finished job's model its report."""

import logging
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy.exc import OperationalError

from ldct_core.errors import FedctError
from ldct_core.periodic_task import repeating
from ldct_core.progress import Progress, silent
from ldct_models.model_file import load_model
from ldct_models.report.builder import write_report
from ldct_models.report.schema import Verdict
from ldct_server.home import ServerHome
from ldct_server.workspace import Workspace

log = logging.getLogger(__name__)

_DEADLINE_S = 4 * 3600
_EVERY_S = 20.0
_NICENESS = 10


def report_on(workspace: Workspace, job_id: str, progress: Progress = silent) -> Verdict:
    """The files go in the job's folder, and then the verdict into SQL."""
    thresholds = workspace.store.jobs.get(job_id).job.report
    try:
        made = write_report(
            load_model(workspace.kept_checkpoint(job_id)[1]),
            workspace.job_folder(job_id),
            thresholds=thresholds,
            progress=progress,
        )
        verdict = Verdict(model_sha256=made.model_sha256, checks=made.checks)
    except FedctError as error:
        verdict = Verdict(fault=str(error))
    workspace.store.jobs.record_report(job_id, verdict)
    return verdict


@contextmanager
def reporting_in_background(home: ServerHome, workspace: Workspace) -> Iterator[None]:
    """One job at a time, in a process of its own that gives way to the rounds of the next."""
    tried: list[str] = []
    child: subprocess.Popen[bytes] | None = None
    began = 0.0

    def look() -> None:
        nonlocal child, began
        if child and time.monotonic() > began + _DEADLINE_S:
            child.kill()
        if child and child.poll() is None:
            return
        if child and child.returncode:
            log.error(
                "Job %s: its report ended with the code %d. A restart tries again.",
                tried[-1],
                child.returncode,
            )
        child = None
        with suppress(OperationalError):  # the round loop logs an outage
            if job_id := next(
                (one for one in workspace.store.jobs.without_report() if one not in tried), None
            ):
                tried.append(job_id)
                command = [sys.executable, "-P", "-m", __name__, str(home.folder.resolve()), job_id]
                child, began = (
                    subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True),
                    time.monotonic(),
                )

    try:
        with repeating(look, _EVERY_S):
            yield
    finally:
        if child:
            child.kill()
            child.wait()


if __name__ == "__main__":
    os.nice(_NICENESS)
    with ServerHome(Path(sys.argv[1])).workspace() as opened:
        report_on(opened, sys.argv[2])
