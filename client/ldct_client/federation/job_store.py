"""The jobs that a site has been asked to join, and its people's decisions on them."""

import re
import shutil
import time
from typing import Literal

from pydantic import Field

from ldct_client.governance.audit_log import AuditLog
from ldct_client.home import SiteHome
from ldct_core.atomic_files import write_file
from ldct_core.errors import FedctError
from ldct_core.settings import Settings
from ldct_core.stored_files import read_stored_json
from ldct_protocol.schemas.job import Job
from ldct_protocol.schemas.messages import JOB_ID_PATTERN
from ldct_protocol.schemas.site_comparison import Comparison

Decision = Literal["pending", "approved", "rejected"]


class Request(Settings):
    format_version: Literal[1, 2] = 2
    id: str
    job: Job
    masked: bool = False
    """Whether the coordinator has said that it uses secure aggregation."""
    decision: Decision = "pending"
    asked_at: float = Field(default_factory=time.time)


class _StoredComparison(Settings):
    format_version: Literal[1] = 1
    comparison: Comparison


class LastSent(Settings):
    """The latest rounds for which an update has left. No masked one may follow for those, or for earlier ones."""

    format_version: Literal[1] = 1
    masked: int = 0
    bare: int = 0
    """A repeated round gives the same update, so bare ones could be taken from the sum that they are in again."""


class JobFolder:
    def __init__(self, home: SiteHome, job_id: str) -> None:
        if not re.fullmatch(JOB_ID_PATTERN, job_id):
            raise FedctError(f"'{job_id}' is not a job's id. 'fedct site jobs' lists them.")
        self._id, self._audit = job_id, AuditLog(home)
        folder = home.jobs_folder / job_id
        self._request_path = folder / "request.json"
        self._comparison_path = folder / "comparison.json"
        self._sent_path = folder / "sent.json"
        self.skipped_path = folder / "skipped.jsonl"
        self.rounds_folder = folder / "rounds"
        self.work_folder = folder / "work"
        self.snapshot_path = self.work_folder / "snapshot.json"

    def request(self) -> Request | None:
        return read_stored_json(Request, self._request_path)

    def ask(self, job: Job, *, masked: bool) -> Request:
        """An approval holds for the very settings that it was given for, with the same protection or more."""
        before, request = self.request(), Request(id=self._id, job=job, masked=masked)
        if not before or before.job != job:
            self.clear_work()
        elif masked or before.decision == "rejected":
            request = request.model_copy(update={"decision": before.decision})
        self._save(request)
        return request

    def decide(self, decision: Decision, *, by: str) -> Request:
        request = self.request()
        if request is None:
            raise FedctError(
                f"This site has not been asked to join job {self._id}. 'fedct site jobs' lists those."
            )
        request = request.model_copy(update={"decision": decision})
        self._audit.record(
            decision, job=self._id, settings_sha256=request.job.digest, masked=request.masked, by=by
        )
        self._save(request)
        return request

    def last_sent(self) -> LastSent:
        return read_stored_json(LastSent, self._sent_path) or LastSent()

    def note_sent(self, **rounds: int) -> None:
        last = self.last_sent()
        later = {kind: max(number, getattr(last, kind)) for kind, number in rounds.items()}
        write_file(self._sent_path, last.model_copy(update=later).model_dump_json().encode())

    def comparison(self) -> Comparison | None:
        stored = read_stored_json(_StoredComparison, self._comparison_path)
        return stored.comparison if stored else None

    def save_comparison(self, comparison: Comparison) -> None:
        write_file(
            self._comparison_path, _StoredComparison(comparison=comparison).model_dump_json(indent=1).encode()
        )

    def clear_work(self) -> None:
        if self.work_folder.exists():
            shutil.rmtree(self.work_folder)

    def _save(self, request: Request) -> None:
        write_file(self._request_path, request.model_dump_json(indent=1).encode())


def list_requests(home: SiteHome) -> list[Request]:
    found = (JobFolder(home, path.parent.name).request() for path in home.jobs_folder.glob("*/request.json"))
    return sorted(filter(None, found), key=lambda request: request.asked_at)
