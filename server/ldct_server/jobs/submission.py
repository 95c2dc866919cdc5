"""Queue a job at a coordinator."""

from ldct_core.errors import FedctError
from ldct_models.methods import METHODS
from ldct_models.training.settings import NetworkSettings
from ldct_protocol.schemas.job import Job
from ldct_protocol.schemas.submission import Submission
from ldct_server.workspace import Workspace


def submit_job(workspace: Workspace, submission: Submission) -> str:
    submission.job.require_sites([site.name for site in workspace.store.sites.all()])
    return workspace.submit(submission)


def submission_of(workspace: Workspace, job: Job, start_from_job: str | None) -> Submission:
    """For a job that names no file. It may begin with another job's best model, or with that job's first."""
    if start_from_job:
        content = workspace.kept_checkpoint(start_from_job)[1].read_bytes()
    elif job.start_from:
        earlier = [
            row.id for row in workspace.store.jobs.all() if row.settings.get("start_from") == job.start_from
        ]
        if not earlier:
            raise FedctError("No job began with the model that start_from names. Give start_from_job.")
        content = workspace.start_model(earlier[0]).read_bytes()
    else:
        return Submission(job)
    usual = dict(NetworkSettings(name=METHODS[job.method].network))
    chosen = [key for key, value in job.network if value != usual[key]]
    return Submission.starting_from(content, "The model to start from", job, chosen)
