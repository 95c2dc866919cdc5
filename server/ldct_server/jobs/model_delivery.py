"""Hand out the finished model, and wait while the sites personalise it and compare."""

from collections.abc import Collection

import numpy as np

from ldct_core.progress import Progress, silent
from ldct_models.model_file import load_model
from ldct_protocol.flower import Grid
from ldct_protocol.flower.base_grid import online_sites
from ldct_protocol.flower.serialisation import to_record
from ldct_protocol.schemas.messages import Action, Instruction, Kept, Working
from ldct_server.rounds.broadcast import Exchange
from ldct_server.workspace import Workspace


def deliver_model(
    grid: Grid, workspace: Workspace, job_id: str, sites: Collection[str], progress: Progress = silent
) -> None:
    """To those of `sites` that are online. A site is asked again only while it gets further."""
    row = workspace.store.jobs.get(job_id)
    job = row.job
    model = load_model(workspace.kept_checkpoint(job_id)[1])
    weights = [model.denoiser.weights()]
    if job.compare and job.start_from:
        weights.append(load_model(workspace.start_model(job_id)).denoiser.weights())
    instruction, arrays = (
        Instruction(job_id=job_id, job=job, masked=row.masked, card=model.card),
        to_record(np.concatenate(weights)),
    )
    # A fine-tune in rounds of the job's length, and then the job itself.
    most = -(-job.fine_tune_steps // job.local_steps) + job.rounds * job.compare
    done = dict.fromkeys(sites, 0)
    while done:
        workspace.store.jobs.require_under_way(job_id)
        online = {site: node_id for site, node_id in online_sites(grid).items() if site in done}
        exchange: Exchange[Kept | Working] = Exchange(
            grid, Action.KEEP, instruction, online, (Kept, Working), arrays
        )
        answers = exchange.run()
        workspace.store.jobs.record_delivery(
            job_id, {site: answer for site, answer in answers.items() if isinstance(answer, Kept)}
        )
        done = {
            site: answer.done
            for site, answer in answers.items()
            if isinstance(answer, Working) and done[site] < answer.done <= most
        }
        progress(
            "Sites train alone" if job.compare else "Sites fine-tune", min(done.values(), default=most), most
        )
