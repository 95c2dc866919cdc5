"""Train, and compare what was trained."""

import shutil
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ldct_models.baselines import load_restorer
from ldct_models.evaluation.comparison import compare
from ldct_protocol.schemas.job import Job
from ldct_protocol.schemas.submission import Submission
from ldct_server.workspace import Workspace
from ldct_simulation.runner import simulate
from ldct_simulation.site_sources import name_sites, read_site


class Size(NamedTuple):
    width: int
    batch_size: int
    patch_size: int


PAPER_WIDTHS = {
    "red-16": Size(64, 16, 64),
    "artifact-unet": Size(64, 16, 64),
    "red-cnn": Size(96, 16, 64),
    "mr-unet": Size(32, 8, 128),
    "unet": Size(64, 8, 128),
    "slmd-unet": Size(64, 5, 64),
}
"""For a GPU, with larger batches too."""


class Runs(NamedTuple):
    folder: Path
    sizes: Mapping[str, Size]
    """By network, in place of a job's own."""

    def trained(
        self, name: str, job: Mapping[str, object], sites: Sequence[Path], *, last: bool = False
    ) -> str:
        """The path of the model of the best round, or the last. One that is already there is kept."""
        if not (target := self.folder / f"{name}.safetensors").exists():
            began, submission = time.perf_counter(), Submission(self._job(job))
            with tempfile.TemporaryDirectory() as scratch, Workspace(Path(scratch)) as workspace:
                workspace.export(simulate(submission, name_sites(sites), workspace), target, last=last)
            print(f"Trained {name} in {(time.perf_counter() - began) / 60:.1f} minutes.", flush=True)
        return str(target)

    def _job(self, changes: Mapping[str, object]) -> Job:
        job = Job.model_validate({"local_steps": 25, "personalisation": {"fine_tune_steps": 0}, **changes})
        if not (size := self.sizes.get(job.network.name)):
            return job
        settings = job.model_dump()
        settings["network"]["width"] = size.width
        settings["training"] |= {"batch_size": size.batch_size, "patch_size": size.patch_size}
        # Fewer and longer rounds, or a GPU would mostly wait for the weights to be stored.
        return Job.model_validate(settings | {"rounds": job.rounds // 5, "local_steps": 5 * job.local_steps})


def print_comparison(folder: Path, contenders: Mapping[str, str], test: Path) -> None:
    """Its pictures go in `folder`. p is that of the PSNR against the first contender."""
    site, out = read_site(test), folder / "compared"
    shutil.rmtree(out, ignore_errors=True)
    restorers = {label: load_restorer(name) for label, name in contenders.items()}
    outcome = compare(restorers, site.data, out, cases=2, selection=site)
    for channel, rows in outcome.channels.items():
        print(f"{folder.name}, {channel}, {outcome.slices} slices")
        for row in rows:
            p = f", p {tested.p:.1g}" if (tested := row.against_first.get("psnr")) and tested.p else ""
            print(
                f"  {row.name}: {', '.join(f'{key} {one:.4f}' for key, one in row.means.items())}{p}",
                flush=True,
            )
