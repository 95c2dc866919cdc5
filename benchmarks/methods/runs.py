"""One training run of the benchmark, on one core."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks.held_out_patient import score_test_patient
from benchmarks.measure import PLAIN, hu_of
from ldct_client.data.catalogue import update_catalogue
from ldct_client.data.snapshot import Snapshot
from ldct_client.home import SiteHome
from ldct_models.evaluate import evaluate
from ldct_models.model_card import ModelCard
from ldct_models.model_file import Model, load_model
from ldct_models.networks.denoiser import Denoiser
from ldct_protocol.schemas.job import Job, Role
from ldct_protocol.schemas.submission import Submission
from ldct_server.views.job_detail import job_detail
from ldct_server.workspace import Workspace
from ldct_simulation.centralised_baseline import train_pooled
from ldct_simulation.runner import MODEL_FILE, PERSONALISED_FOLDER, simulate
from ldct_simulation.site_sources import name_sites, read_site

USUAL: dict[str, object] = {"personalisation": {"fine_tune_steps": 0}}
SHORT = USUAL | {"rounds": 40}

Targets = Mapping[str, tuple[float, float]]
"""What was measured, and the least that it should be."""
Figures = dict[str, float]
Scorer = Callable[[Model], Figures]


class Run(NamedTuple):
    job: Mapping[str, object]
    sites: Sequence[Path]
    score: Scorer
    pooled: bool = False
    pairs: int | None = None
    """How many labelled slices it must have trained on."""


class Comparison(NamedTuple):
    title: str
    runs: Mapping[str, Run]
    targets: Callable[[Mapping[str, Figures]], Targets]
    """From the mean figures of each run."""


def train_and_score(run: Run, seed: int) -> Figures:
    job, sites = (
        Job.model_validate(PLAIN | {**run.job, "seed": seed}),
        name_sites(run.sites),
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if run.pooled:
            homes = [SiteHome.create(folder / name, site) for name, site in sites.items()]
            snapshots = [
                Snapshot.take(update_catalogue(home, home.settings()), job, Role()) for home in homes
            ]
            denoiser = Denoiser(job.task, job.network)
            denoiser.load_weights(train_pooled(job, snapshots, None, folder, lambda *_: None))
            return run.score(Model(denoiser, ModelCard(), ""))
        with Workspace(folder) as workspace:
            (first, *_) = job_detail(workspace, simulate(Submission(job), sites, workspace)).sites
        if run.pairs and not (first.profile and list(first.profile.objectives.values()) == [run.pairs]):
            raise SystemExit(f"{first.name} did not train on {run.pairs} labelled slices.")
        figures = run.score(load_model(folder / MODEL_FILE))
        if job.fine_tune_steps and isinstance(run.score, OnFolders):
            for name in sites:
                own = folder / PERSONALISED_FOLDER / f"{name}.safetensors"
                figures[f"{name}, personalised"] = (
                    run.score.gain(load_model(own), name) if own.exists() else figures[name]
                )
        return figures


@dataclass(frozen=True)
class OnTestPatient:
    only_b30f: bool = False

    def __call__(self, model: Model) -> Figures:
        return score_test_patient(
            lambda low: model.denoise(hu_of(low).astype("f4")), only_b30f=self.only_b30f
        )._asdict()


@dataclass(frozen=True)
class OnFolders:
    folders: Mapping[str, Path]
    """Test pairs, as folders or as site settings."""

    def __call__(self, model: Model) -> Figures:
        return {name: self.gain(model, name) for name in self.folders}

    def gain(self, model: Model, name: str) -> float:
        site = read_site(self.folders[name])
        scores = evaluate(model, site.data, selection=site)
        return scores.output.psnr - scores.input.psnr


def gather(folder: Path, files: Iterable[Path], root: Path) -> Path:
    """Copy files into a site's folder, where they keep their paths under `root`."""
    for file in files:
        (target := folder / file.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)
    return folder
