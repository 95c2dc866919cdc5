"""Choose the route's model. The site measures it itself, and trusts nobody's word that it passed."""

from pathlib import Path
from typing import NamedTuple

from ldct_client.dicom_node.queue import NodeQueue
from ldct_client.governance.audit_log import AuditLog
from ldct_client.home import SiteHome
from ldct_client.model_store import model_path
from ldct_core.errors import FedctError
from ldct_core.progress import Progress, silent
from ldct_models.model_card import read_model_file
from ldct_models.model_file import decode_model
from ldct_models.report.builder import write_report
from ldct_models.report.schema import PAGE_FILE, Verdict

_LONGEST_REASON = 500


class Pinned(NamedTuple):
    verdict: Verdict
    folder: Path
    """Of its report."""


def pin_model(
    home: SiteHome, job_or_file: str, *, by: str, override: str | None = None, progress: Progress = silent
) -> Pinned:
    """It must meet both its job's thresholds and the site's, unless `override` gives a reason for the audit log."""
    if override is not None and not 0 < len(override.strip()) <= _LONGEST_REASON:
        raise FedctError(f"Give --override a reason of 1 to {_LONGEST_REASON} characters, for the audit log.")
    kept = model_path(home, job_or_file)
    path = kept if job_or_file.isalnum() and kept.is_file() else Path(job_or_file)
    content = read_model_file(path)
    (model := decode_model(content, source=path)).require_hu_images()
    folder, thresholds = (
        home.node_folder / "reports" / model.sha256[:12],
        home.settings().report.stricter(model.card.thresholds),
    )
    report = write_report(model, folder, thresholds=thresholds, progress=progress)
    if not (report.passed or override):
        raise FedctError(
            f"The model failed its report, so it is not pinned. {report.in_words}. See {folder / PAGE_FILE}. "
            "To use it all the same, give --override and a reason, which goes into the audit log."
        )
    failure = {} if report.passed else {"failed": report.in_words, "override": override}
    AuditLog(home).record("pinned", model_sha256=model.sha256, by=by, passed=report.passed, **failure)
    NodeQueue(home.node_folder).pin(content)
    return Pinned(report, folder)
