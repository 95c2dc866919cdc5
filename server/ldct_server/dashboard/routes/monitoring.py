"""For a load balancer, and for Prometheus."""

from collections import Counter
from collections.abc import Iterator

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ldct_server.store.tables import JobState
from ldct_server.views.status import status
from ldct_server.workspace import Workspace


class _Federation(Collector):
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def collect(self) -> Iterator[GaugeMetricFamily]:
        now = status(self._workspace)
        states, open_jobs = (
            Counter(job.state for job in now.jobs),
            [job for job in now.jobs if not job.finished_at],
        )
        gauges: list[tuple[str, str, str, dict[str, float]]] = [
            ("jobs", "Jobs in each state.", "state", {state: states[state] for state in JobState}),
            (
                "job_round",
                "The last committed round of each unfinished job.",
                "job_id",
                {job.id: job.round for job in open_jobs},
            ),
            (
                "job_rounds",
                "The rounds that it is to have.",
                "job_id",
                {job.id: job.rounds for job in open_jobs},
            ),
            (
                "site_online",
                "1 for a site that is connected.",
                "site",
                {site.name: site.online for site in now.sites},
            ),
        ]
        for name, meaning, label, values in gauges:
            gauge = GaugeMetricFamily(f"fedct_{name}", meaning, labels=[label])
            for key, value in values.items():
                gauge.add_metric([key], value)
            yield gauge
        yield GaugeMetricFamily("fedct_concerns", "Things that need a person.", len(now.concerns))


def monitoring_routes(workspace: Workspace) -> APIRouter:
    router, registry = APIRouter(tags=["Monitoring"]), CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Federation(workspace))

    @router.get("/health")
    def health() -> dict[str, str]:
        """Needs no login. It is 503 while the database does not answer."""
        workspace.store.jobs.next_unfinished()
        return {"status": "ok"}

    @router.get("/metrics", response_class=Response)
    def metrics() -> Response:
        """In Prometheus's text format."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return router
