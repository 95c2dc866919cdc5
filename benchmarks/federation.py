"""A coordinator and its sites as real processes on loopback."""

import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from benchmarks.measure import FEDCT
from benchmarks.ports import free_port
from ldct_client.federation.join import join
from ldct_core.settings import write_toml
from ldct_protocol.schemas.job import Job
from ldct_protocol.schemas.submission import Submission
from ldct_server.home import ServerHome, ServerSettings
from ldct_server.store.tables import JobRow
from ldct_simulation.hospitals.single_energy import design_hospital, write_hospital

COORDINATOR = "coordinator"
TINY = {"local_steps": 2, "network": {"width": 4}, "training": {"patch_size": 32, "batch_size": 2}}


def wait_until(condition: Callable[[], object], deadline_s: float = 600) -> None:
    deadline = time.monotonic() + deadline_s
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Still waiting after {deadline_s} s.")
        time.sleep(0.1)


def small_site(folder: Path) -> Path:
    """Two patients with two small pairs each."""
    hospital = design_hospital(0, matrix=128)
    write_hospital(hospital._replace(patients=hospital.patients[:2], slices=2), folder)
    return folder


class Federation:
    def __init__(
        self, folder: Path, database_url: str | None = None, *, site_program: Sequence[str] = (FEDCT,)
    ) -> None:
        self._site_program = site_program
        settings = ServerSettings(
            host="localhost", port=free_port(), dashboard_port=free_port(), database_url=database_url
        )
        self.folder, self.home = folder, ServerHome.create(folder / COORDINATOR, settings)
        self._stack = ExitStack()
        self.workspace = self._stack.enter_context(self.home.workspace())
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._stack.callback(self._stop)

    def __enter__(self) -> Self:
        try:
            self.start(COORDINATOR)
            wait_until(lambda: "Sites connect" in self.log(COORDINATOR), 120)
        except BaseException:
            self._stack.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def add_site(self, name: str, data: Path, *, port: int | None = None, faults: Sequence[str] = ()) -> None:
        """With `port` it connects there instead. `faults` are for `benchmarks.faulty_site`."""
        join(
            self.home.invite(self.workspace.store, name, hours=1), self.folder / name, data, auto_approve=True
        )
        if port:
            write_toml(self.folder / name / "site.toml", {"coordinator": f"https://localhost:{port}"})
        self.start(name, faults)

    def start(self, name: str, faults: Sequence[str] = ()) -> None:
        program = (
            [sys.executable, "-m", "benchmarks.faulty_site", ",".join(faults)]
            if faults
            else [FEDCT]
            if name == COORDINATOR
            else self._site_program
        )
        command = [
            *program,
            "server" if name == COORDINATOR else "site",
            "start",
            "--home",
            str(self.folder / name),
        ]
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                command,
                stdout=log,
                stderr=log,
                cwd=Path(__file__).parents[1],
            )

    def kill(self, name: str) -> None:
        self.processes[name].kill()
        self.processes[name].wait(30)

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text()

    def wait_for_sites(self) -> None:
        wait_until(
            lambda: all(site.online for site in self.workspace.store.sites.all() if site.public_key_pem)
        )

    def submit(self, settings: Mapping[str, object]) -> str:
        return self.workspace.submit(Submission(Job.model_validate(settings)))

    def job(self, job_id: str) -> JobRow:
        if (row := self.workspace.store.jobs.get(job_id)).state == "failed":
            raise RuntimeError(f"The job failed. {row.reason}")
        return row

    def finish(self, job_id: str, deadline_s: float = 1800) -> None:
        wait_until(lambda: self.job(job_id).state == "completed", deadline_s)

    def round_seconds(self, job_id: str) -> list[float]:
        return [row.finished_at - row.started_at for row in self.workspace.store.jobs.rounds(job_id)]

    def _stop(self) -> None:
        for name in self.processes:
            self.kill(name)
