"""Commands that run on one machine: demo, simulate, synthesize, dashboard and methods."""

import sys
import time
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from ldct_cli.commands.images import say_evaluation
from ldct_cli.commands.report import say_verdict
from ldct_cli.console import complain, new_app, progress_bar, say, say_json, say_table, start_logging
from ldct_cli.options import (
    Compare,
    DashboardPort,
    JobFile,
    Json,
    LocalSteps,
    Method,
    Rounds,
    Seed,
    StartFrom,
)
from ldct_cli.tables import say_job
from ldct_core.errors import FedctError

app = new_app()

DataSeed = Annotated[
    int, Option(min=0, max=10**9, help="Chooses the synthetic hospitals and their patients.")
]


@app.command()
def demo(
    out: Annotated[Path | None, Option(metavar="RUN", help="A new folder. [default: runs/demo-N]")] = None,
    rounds: Rounds = 25,
    local_steps: LocalSteps = 25,
    port: DashboardPort = 0,
) -> None:
    """Watch three synthetic hospitals train, then denoise a held-out series."""
    from ldct_core.atomic_files import new_private_folder
    from ldct_protocol.schemas.job import Job
    from ldct_server.dashboard.app import serving_run
    from ldct_server.workspace import Workspace
    from ldct_simulation.demo import run_demo

    start_logging(daemon=False)
    job = Job.checked({"name": "Demo", "rounds": rounds, "local_steps": local_steps}, source="The options")
    out = out or next(path for number in count(1) if not (path := Path("runs", f"demo-{number}")).exists())
    with ExitStack() as stack:
        with new_private_folder(out):
            workspace = stack.enter_context(Workspace(out))
            url = stack.enter_context(serving_run(workspace, port))
            say(f"Three synthetic hospitals are about to train. Watch at {url}")
            with progress_bar() as progress:
                result = run_demo(workspace, job, progress)
        say()
        say("On a patient and a scanner that no hospital has:")
        say_evaluation(result.evaluation)
        say()
        say_verdict(result.verdict, result.report_folder)
        say()
        say_table(
            ["Result", "Where"],
            [["Picture", result.picture], ["DICOM", result.denoised], ["Model", result.model]],
        )
        if sys.stdin.isatty() and sys.stdout.isatty():
            _serve_until_interrupted(url)


@app.command()
def simulate(
    out: Annotated[Path, Option(metavar="RUN", help="A new folder for the model and the run's database.")],
    job_file: JobFile = None,
    site: Annotated[
        list[Path] | None,
        Option(metavar="DIR", help="One site's DICOM folder, or its settings as a TOML file. Repeat it."),
    ] = None,
    synthetic: Annotated[
        int | None, Option(metavar="N", min=1, max=1000, help="Use N synthetic hospitals.")
    ] = None,
    data_seed: DataSeed = 0,
    split: Annotated[
        Path | None, Option(metavar="DIR", help="Divide a DICOM or XCAT download by patient.")
    ] = None,
    sites: Annotated[int | None, Option(metavar="N", min=1, help="How many sites --split makes.")] = None,
    skew: Annotated[float, Option(help="With --split: 0 is even, and 1 gives site k a share of 1/k.")] = 0,
    test_patient: Annotated[
        list[str] | None, Option(metavar="ID", help="With --split: hold out this one. Repeat it.")
    ] = None,
    method: Method = None,
    rounds: Rounds = None,
    local_steps: LocalSteps = None,
    seed: Seed = None,
    start_from: StartFrom = None,
    compare: Compare = False,
    report: Annotated[bool, Option(help="Measure the finished model on phantoms.")] = True,
    port: DashboardPort = 0,
    as_json: Json = False,
) -> None:
    """Train a federated model with every site on this machine."""
    from ldct_core.atomic_files import new_private_folder, require_outside
    from ldct_protocol.schemas.submission import Submission
    from ldct_simulation.site_sources import name_sites

    submission = Submission.load(
        job_file,
        start_from,
        method=method,
        rounds=rounds,
        local_steps=local_steps,
        seed=seed,
        compare=compare or None,
    )
    job = submission.job
    if sum(map(bool, (site, synthetic, split))) != 1:
        raise FedctError("Give exactly one of --site DIR, --synthetic N and --split DIR.")
    if bool(split) != bool(sites) or (not split and (skew or test_patient)):
        raise FedctError("--split needs --sites, and --sites, --skew and --test-patient need --split.")
    named = name_sites(site or [])
    for folder in [split] if split else [one.data for one in named.values()]:
        require_outside(out, folder)

    from ldct_server.dashboard.app import serving_run
    from ldct_server.jobs.report_worker import report_on
    from ldct_server.views.job_detail import job_detail
    from ldct_server.workspace import Workspace
    from ldct_simulation import runner
    from ldct_simulation.dataset_split import Split, simulate_split
    from ldct_simulation.hospitals.registry import synthetic_sites

    start_logging(daemon=False)
    with (
        new_private_folder(out),
        Workspace(out) as workspace,
        serving_run(workspace, port) as url,
    ):
        with progress_bar() as progress:
            run = partial(
                runner.simulate,
                submission,
                workspace=workspace,
                progress=progress,
                on_start=lambda: complain(f"Watch at {url}"),
            )
            if split and sites:
                job_id, test = simulate_split(
                    Split(split, sites, skew, test_patient or [], job.task), run, out, progress
                )
            elif synthetic:
                job_id, test = run(synthetic_sites(job.task, synthetic, data_seed, progress)), None
            else:
                job_id, test = run(named), None
            if report:
                report_on(workspace, job_id, progress)
        detail = job_detail(workspace, job_id)
    if as_json:
        say_json(
            {"model": str(out / runner.MODEL_FILE), **detail.model_dump(), "test": test and test.model_dump()}
        )
        return
    say_job(detail)
    if test:
        say()
        say(f"On the held-out patients, whom {out / 'split.json'} names:")
        say_evaluation(test)
    if detail.report:
        say()
        say_verdict(detail.report, workspace.job_folder(job_id))
    say()
    if (out / runner.PERSONALISED_FOLDER).exists():
        say(f"The personalised models that beat the federated one are in {out / runner.PERSONALISED_FOLDER}")
    say(f"The model of round {detail.job.kept_round} of {job.rounds} is {out / runner.MODEL_FILE}")


@app.command()
def synthesize(
    output: Annotated[Path, Argument(help="A new folder.")],
    sites: Annotated[int, Option(metavar="N", min=1, max=1000, help="How many hospitals.")] = 3,
    data_seed: DataSeed = 0,
    dual_energy: Annotated[bool, Option("--dual-energy", help="Those of the method slmd-spectral.")] = False,
    sinograms: Annotated[bool, Option("--sinograms", help="Those of the method sdn-gmm.")] = False,
) -> None:
    """Write the hospitals of 'simulate --synthetic' as folders."""
    from ldct_core.atomic_files import new_private_folder
    from ldct_simulation.hospitals.registry import export_hospitals
    from ldct_simulation.hospitals.single_energy import design_hospital

    if dual_energy and sinograms:
        raise FedctError("Give either --dual-energy or --sinograms.")
    with new_private_folder(output), progress_bar() as progress:
        export_hospitals(
            "material-pair" if dual_energy else "dual-energy-sinogram" if sinograms else "hu-image",
            sites,
            data_seed,
            output,
            progress,
        )
    if sinograms:
        say(f"Each hospital in {output} has a folder of sinogram files for each patient.")
        return
    if dual_energy:
        say(
            f"Each hospital in {output} has a site.toml that declares its energies. Give that as --site or --settings."
        )
        return
    say_table(
        ["Folder", "Data", "Patients", "Regions", "Kernel", "kVp", "Slice mm", "Low dose"],
        (
            [
                output / one.name,
                one.kind,
                len(one.patients),
                ", ".join(sorted({patient.body_part.lower() for patient in one.patients})),
                one.kernel,
                one.kvp,
                one.thickness_mm,
                None if one.kind == "routine" else one.dose,
            ]
            for one in (design_hospital(index, data_seed) for index in range(sites))
        ),
    )


@app.command()
def dashboard(
    run: Annotated[Path, Argument(help="A simulation's --out folder.")], port: DashboardPort = 0
) -> None:
    """Reopen the dashboard of a simulation."""
    from ldct_server.dashboard.app import serving_run
    from ldct_server.workspace import Workspace

    with Workspace.of_run(run) as workspace, serving_run(workspace, port) as url:
        _serve_until_interrupted(url)


def _serve_until_interrupted(url: str) -> None:
    say(f"Press Ctrl-C to close the dashboard at {url}")
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(60)


@app.command("fetch-vgg")
def fetch_vgg(
    name: Annotated[Literal["vgg16", "vgg19"], Argument(metavar="[NAME]", help="vgg16 or vgg19.")] = "vgg16",
    source: Annotated[
        Path | None,
        Option("--from", metavar="PATH", help="A safetensors file or its folder, in place of a download."),
    ] = None,
) -> None:
    """Download the VGG weights of a perceptual loss from Hugging Face, for this user's jobs."""
    from ldct_models.losses.perceptual import install

    say(f"The convolutions of {name} are in {install(name, source)}")


@app.command()
def methods(as_json: Json = False) -> None:
    """List the installed training methods."""
    from ldct_models.methods import METHODS

    listed = [
        {
            "name": one.name,
            "task": one.task,
            "network": one.network,
            "objectives": [entry.name for entry in one.objectives],
            "needs": list(dict.fromkeys(kind for entry in one.objectives for kind in entry.needs)),
            "summary": one.summary,
        }
        for one in METHODS.values()
    ]
    if as_json:
        say_json(listed)
    else:
        say_table(
            ["Method", "Task", "Objectives", "Summary"],
            ([one["name"], one["task"], ", ".join(one["objectives"]), one["summary"]] for one in listed),
        )
