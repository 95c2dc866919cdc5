"""Jobs: reading, submitting, ordering and downloading."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.responses import FileResponse, StreamingResponse
from pydantic import BaseModel

from ldct_models.report.schema import FIGURES_FILE, PAGE_FILE
from ldct_models.viewer.schema import Result, Scene
from ldct_protocol.schemas.job import Job
from ldct_protocol.schemas.messages import JOB_ID_PATTERN
from ldct_server.dashboard.response_cache import RecentAnswers
from ldct_server.jobs.submission import submission_of, submit_job
from ldct_server.store.history import Measure
from ldct_server.store.jobs import Order
from ldct_server.views import phantom_previews
from ldct_server.views.job_detail import JobDetail, job_detail
from ldct_server.views.metrics_csv import metrics_csv
from ldct_server.views.timeline import RoundTime, timeline
from ldct_server.views.trends import Trend, trends
from ldct_server.workspace import Workspace

JobId = Annotated[str, Path(pattern=JOB_ID_PATTERN)]
Count = Annotated[int, Path(ge=0, le=10**6)]

_MOST_COMPARED = 8


class Submitted(BaseModel):
    id: str


def job_routes(workspace: Workspace, recent: RecentAnswers) -> APIRouter:
    router, store = APIRouter(prefix="/api", tags=["Jobs"]), workspace.store
    schema = Job.model_json_schema()

    @router.get("/job-schema")
    async def job_schema() -> dict[str, Any]:
        """The JSON Schema of a job's settings."""
        return schema

    @router.post("/jobs", status_code=201)
    def submit(
        job: Job, start_from_job: Annotated[str | None, Query(pattern=JOB_ID_PATTERN)] = None
    ) -> Submitted:
        """Queues a job. With `start_from_job`, it begins with that job's best model."""
        job_id = submit_job(workspace, submission_of(workspace, job, start_from_job))
        recent.forget()
        return Submitted(id=job_id)

    @router.get("/jobs/{job_id}", response_model=JobDetail)
    async def show(job_id: JobId, request: Request) -> Response:
        """A job's settings, sites, absences and curves. A long job's curves are thinned; the CSV has every round."""
        return await recent.answer(request, lambda: job_detail(workspace, job_id, whole=False))

    @router.post("/jobs/{job_id}/{order}", status_code=204)
    def give_order(job_id: JobId, order: Order) -> None:
        """Pauses, resumes or cancels a job, once the round under way has ended."""
        store.jobs.order(job_id, order)
        recent.forget()

    @router.get("/jobs/{job_id}/timeline", response_model=list[RoundTime])
    async def show_timeline(
        job_id: JobId, request: Request, until: Annotated[int | None, Query(ge=1, le=10**6)] = None
    ) -> Response:
        """Each site's training, transfer and waiting, in the 40 rounds up to `until`."""
        return await recent.answer(request, lambda: timeline(store, job_id, until))

    @router.get("/jobs/{job_id}/metrics.csv", response_class=StreamingResponse)
    def download_metrics(job_id: JobId) -> Response:
        """Every round's metrics at every site."""
        return StreamingResponse(
            metrics_csv(store, job_id), media_type="text/csv", headers=_saved_as(f"{job_id}.csv")
        )

    @router.get("/jobs/{job_id}/model", response_class=Response)
    def download_model(job_id: JobId, round: Annotated[int | None, Query(ge=0, le=10**6)] = None) -> Response:
        """The model file of the best round, or of any of the job's `checkpoints`."""
        number, content = workspace.model_file(job_id, number=round)
        name = f"{job_id}-round-{number}.safetensors"
        return Response(content, media_type="application/octet-stream", headers=_saved_as(name))

    @router.get("/jobs/{job_id}/report.html", response_class=FileResponse)
    def show_report(job_id: JobId) -> Response:
        """The report on a completed job's model, as one page."""
        # The page has a policy of its own. The sandbox keeps its script away from the session.
        policy = {"Content-Security-Policy": "sandbox allow-scripts; frame-ancestors 'none'"}
        return FileResponse(workspace.report_file(job_id, PAGE_FILE), headers=policy)

    @router.get("/jobs/{job_id}/report.json", response_class=FileResponse)
    def download_report(job_id: JobId) -> Response:
        """The same figures."""
        return FileResponse(workspace.report_file(job_id, FIGURES_FILE))

    @router.get("/jobs/{job_id}/phantoms")
    def list_phantoms(job_id: JobId) -> list[Scene]:
        """The built-in phantoms for the job's task."""
        return phantom_previews.scenes(workspace, job_id)

    @router.get("/jobs/{job_id}/phantoms/{index}/{round}")
    def denoise_phantom(job_id: JobId, index: Count, round: Count) -> Result:
        """One of them as a round's model denoises it."""
        return phantom_previews.result(workspace, job_id, index, round)

    @router.get("/compare", response_model=list[Trend])
    async def compare(
        request: Request,
        job: Annotated[list[str], Query(min_length=1, max_length=_MOST_COMPARED)],
        measure: Measure = "psnr",
    ) -> Response:
        """Each job's mean gain over the input, by round."""
        return await recent.answer(request, lambda: trends(store, job, measure))

    return router


def _saved_as(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}
