"""The ServerApp as a stock SuperLink loads it. `deploy/flower-app` points here."""

from pathlib import Path

from ldct_core.atomic_files import new_private_folder
from ldct_core.errors import FedctError
from ldct_protocol.flower import Context, Grid, ServerApp
from ldct_protocol.schemas.submission import Submission
from ldct_server.jobs.report_worker import report_on
from ldct_server.rounds.server_app import build_server_app
from ldct_server.workspace import Workspace

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    folder = Path(str(config["out"]))
    if not folder.is_absolute():
        raise FedctError(
            "Set 'out' in the run config to the absolute path of a new folder on the SuperLink's machine."
        )
    options = {
        key.replace("-", "_"): config[key] or None for key in ("method", "rounds", "local-steps", "min-sites")
    }
    submission = Submission.load(Path(str(config["job"])) if config["job"] else None, None, **options)
    if submission.job.min_sites is None:
        raise FedctError(
            "Set 'min-sites' in the run config: a SuperLink cannot say how many sites to wait for."
        )
    if submission.job.protection.secure_aggregation == "on":
        raise FedctError(
            "Secure aggregation needs the keys of a FedCT federation, which a SuperLink does not have."
        )
    with new_private_folder(folder):
        workspace = Workspace(folder)
    with workspace:
        job_id = workspace.submit(submission)
        build_server_app(workspace, job_id)(grid, context)
        workspace.export(job_id, folder / "model.safetensors")
        report_on(workspace, job_id)
