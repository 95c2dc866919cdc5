"""The demo: synthetic hospitals train together, and a series that none of them has is denoised."""

from pathlib import Path
from typing import NamedTuple

from ldct_core.atomic_files import write_file
from ldct_core.progress import Progress, silent
from ldct_imaging.archive.scan import scan
from ldct_imaging.dicom.reader import Reader
from ldct_imaging.montage import side_by_side
from ldct_models.denoise import denoise_files
from ldct_models.evaluate import Evaluation, evaluate
from ldct_models.model_file import load_model
from ldct_models.report.schema import Verdict
from ldct_protocol.schemas.job import Job
from ldct_protocol.schemas.submission import Submission
from ldct_server.jobs.report_worker import report_on
from ldct_server.workspace import Workspace
from ldct_simulation.hospitals.single_energy import design_hospital, write_hospital
from ldct_simulation.runner import MODEL_FILE, simulate
from ldct_simulation.site_sources import name_sites

_HOSPITALS = 3
_MATRIX = 384


class DemoResult(NamedTuple):
    evaluation: Evaluation
    model: Path
    denoised: Path
    picture: Path
    verdict: Verdict
    report_folder: Path


def run_demo(workspace: Workspace, job: Job, progress: Progress = silent) -> DemoResult:
    run = workspace.folder
    data, denoised, picture = run / "hospitals", run / "denoised", run / "before-after.png"
    hospitals = [design_hospital(index, matrix=_MATRIX) for index in range(_HOSPITALS)]
    other = design_hospital(0, seed=1, matrix=_MATRIX)
    held_out = other._replace(name="held-out", patients=other.patients[:1], dose=0.25, slices=3)
    for done, hospital in enumerate((*hospitals, held_out)):
        progress("Scanning synthetic patients", done, _HOSPITALS + 1)
        write_hospital(hospital, data / hospital.name)
    job_id = simulate(
        Submission(job),
        name_sites([data / hospital.name for hospital in hospitals]),
        workspace,
        progress=progress,
    )

    model = load_model(run / MODEL_FILE)
    (pair,) = scan(data / held_out.name).pairs
    denoise_files(model, Path(pair.low.frames[0].path).parent, denoised, progress=progress)
    evaluation = evaluate(model, data / held_out.name, progress=progress)
    with Reader() as reader:
        low, output, full = (
            reader.read(series.frames[-1]).image.hu
            for series in (pair.low, scan(denoised).series[0], pair.full)
        )
    write_file(picture, side_by_side({"Quarter dose": low, "Denoised": output, "Full dose": full}))
    verdict = report_on(workspace, job_id, progress)
    return DemoResult(evaluation, run / MODEL_FILE, denoised, picture, verdict, workspace.job_folder(job_id))
