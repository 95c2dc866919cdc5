"""The resident site process."""

from collections.abc import Callable
from contextlib import ExitStack, closing

from ldct_client.federation.background_worker import ResidentWorker
from ldct_client.federation.client_app import build_client_app, handler_for
from ldct_client.governance.audit_log import AuditLog
from ldct_client.governance.audited_handler import Outbox
from ldct_client.home import SiteHome
from ldct_client.opt_out.enforcement import watch_opt_outs
from ldct_client.training.thread_allocation import sharing_cores
from ldct_core.atomic_files import sole_process
from ldct_core.errors import FedctError
from ldct_models.device import choose_device
from ldct_protocol.flower import Context, Message
from ldct_protocol.flower.fleet_client import FleetLink
from ldct_protocol.security.tls import pinned_context


def run_site(home: SiteHome, stopping: Callable[[], bool]) -> None:
    """Run until interrupted, or `stopping`."""
    settings = home.settings()
    if settings.coordinator is None:
        raise FedctError(f"{home.settings_path} names no coordinator. Join one with 'fedct site join'.")
    link = FleetLink(
        settings.coordinator, pinned_context(home.authority_path.read_text("latin-1")), home.key()
    )
    choose_device()  # a wrong FEDCT_DEVICE should show now, not in the first job
    with ExitStack() as stack:
        stack.enter_context(sole_process(home.folder, "A site daemon"))
        opt_outs = stack.enter_context(watch_opt_outs(home))
        if settings.node:
            from ldct_client.dicom_node.service import running_node  # most sites never need pynetdicom

            stack.enter_context(running_node(home, settings.node, opt_outs))
        worker = stack.enter_context(closing(ResidentWorker(home)))
        outbox, take_share = Outbox(handler_for(worker), AuditLog(home)), stack.enter_context(sharing_cores())

        def handle(message: Message, context: Context) -> Message:
            take_share()
            return outbox(message, context)

        link.serve(build_client_app(handle), stopping, worker.release_if_idle)
