"""The files that a job leaves out."""

import json
import logging

from ldct_client.federation.job_store import JobFolder
from ldct_imaging.dicom.frames import Skipped

log = logging.getLogger(__name__)


class SkipLog:
    """Names each file that a job leaves out, once, in the job's folder."""

    def __init__(self, folder: JobFolder) -> None:
        self._path = folder.skipped_path
        self._named = set(self._path.read_text().splitlines()) if self._path.exists() else set()

    def record(self, skipped: list[Skipped]) -> bool:
        lines = [line for one in skipped if (line := json.dumps(one._asdict())) not in self._named]
        self._named.update(lines)
        if lines:
            with self._path.open("a") as file:
                file.writelines(f"{line}\n" for line in lines)
        return bool(lines)

    def warn(self, skipped: Skipped) -> None:
        if self.record([skipped]):
            log.warning("Left out %s: %s.", *skipped)
