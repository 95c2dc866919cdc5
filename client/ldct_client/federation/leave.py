"""Leave a federation for good."""

import shutil

from ldct_client.federation.job_store import JobFolder, list_requests
from ldct_client.governance.audit_log import AuditLog
from ldct_client.home import SiteHome
from ldct_core.atomic_files import sole_process


def leave(home: SiteHome) -> None:
    """Remove the key, the cached slices and all training state. Models, records and the privacy spent stay."""
    with sole_process(home.folder, "A site daemon"):
        home.key_path.unlink(missing_ok=True)
        if home.cache_folder.exists():
            shutil.rmtree(home.cache_folder)
        for request in list_requests(home):
            JobFolder(home, request.id).clear_work()
        AuditLog(home).record("left")
