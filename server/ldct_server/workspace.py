"""A database and the checkpoints that it points to: the core of a coordinator's home and of a simulation."""

import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Self

from sqlalchemy import URL

from ldct_core.atomic_files import require_new, write_file
from ldct_core.errors import FedctError, MissingError
from ldct_server.store import Store
from ldct_server.store.tables import JobRow

if TYPE_CHECKING:
    from ldct_protocol.schemas.submission import Submission

DATABASE_FILE = "fedct.db"


class Workspace:
    def __init__(self, folder: Path, database_url: str | None = None) -> None:
        self.folder = folder
        self.store = Store(
            database_url or URL.create("sqlite", database=str(folder.resolve() / DATABASE_FILE))
        )

    @classmethod
    def of_run(cls, folder: Path) -> Self:
        if not (folder / DATABASE_FILE).is_file():
            raise FedctError(f"{folder} holds no {DATABASE_FILE}. Give the --out folder of a simulation.")
        return cls(folder)

    def submit(self, submission: Submission, *, job_id: str | None = None) -> str:
        job_id = job_id or secrets.token_hex(6)
        if submission.start_model:
            write_file(self.start_model(job_id), submission.start_model)
        self.store.jobs.add(job_id, submission.job)
        return job_id

    def start_model(self, job_id: str) -> Path:
        return self.checkpoint(job_id, 0)

    def job_folder(self, job_id: str) -> Path:
        return self.folder / "jobs" / job_id

    def checkpoint(self, job_id: str, number: int) -> Path:
        return self.job_folder(job_id) / f"round-{number:06d}.safetensors"

    def kept_rounds(self, row: JobRow) -> list[int]:
        """A file of a later round than `row` has is not committed yet."""
        found = (
            int(path.stem.removeprefix("round-"))
            for path in self.job_folder(row.id).glob("round-*.safetensors")
        )
        return sorted(number for number in found if number <= row.round)

    def files_of(self, row: JobRow, others: Iterable[int]) -> set[Path]:
        """What the job needs at its committed round, and the models of `others`."""
        numbers = {row.round, row.best_round or 0, *others} - {0} | (
            {0} if row.settings.get("start_from") else set()
        )
        optimiser = {self.checkpoint(row.id, row.round).with_suffix(".optimiser")} if row.round else set()
        return {self.checkpoint(row.id, number) for number in numbers} | optimiser

    def kept_checkpoint(
        self, job_id: str, *, last: bool = False, number: int | None = None
    ) -> tuple[int, Path]:
        """That of round `number`, of the last round, or else of the best. Without scores the last is the best."""
        row = self.store.jobs.get(job_id)
        if not (row.round and self.store.history.has_trained(job_id)):
            raise MissingError(
                f"Job {job_id} is {row.state} and no round has trained it, so it has no model."
            )
        if number is None:
            number = row.round if last or row.best_round is None else row.best_round
        elif number > row.round or not self.checkpoint(job_id, number).exists():
            raise MissingError(
                f"Job {job_id} keeps no model of round {number}. 'fedct server show' lists those it keeps."
            )
        return number, self.checkpoint(job_id, number)

    def model_file(self, job_id: str, *, last: bool = False, number: int | None = None) -> tuple[int, bytes]:
        """A kept checkpoint's round and content. The audit log notes who took it."""
        while True:
            found, path = self.kept_checkpoint(job_id, last=last, number=number)
            try:
                content = path.read_bytes()
                break
            except FileNotFoundError:
                # A running job may just have replaced it.
                if found == self.kept_checkpoint(job_id, last=last, number=number)[0]:
                    raise
        self.store.audit.record("exported", job=job_id, round=found)
        return found, content

    def report_file(self, job_id: str, name: str) -> Path:
        if not (self.store.jobs.get(job_id).report and (path := self.job_folder(job_id) / name).exists()):
            raise MissingError(f"Job {job_id} has no report.")
        return path

    def export(self, job_id: str, target: Path, *, last: bool = False, number: int | None = None) -> int:
        """Write a model file, and return its round."""
        require_new(target)
        found, content = self.model_file(job_id, last=last, number=number)
        write_file(target, content)
        return found

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.store.__exit__()
