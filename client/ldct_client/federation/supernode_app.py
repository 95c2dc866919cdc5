"""The ClientApp as a stock SuperNode loads it. `deploy/flower-app` points here."""

from pathlib import Path

from ldct_client.federation.client_app import build_client_app, handler_for
from ldct_client.federation.worker import SiteWorker
from ldct_client.governance.audit_log import AuditLog
from ldct_client.governance.audited_handler import Outbox
from ldct_client.home import SiteHome
from ldct_client.settings import SiteSettings
from ldct_core.atomic_files import new_private_folder
from ldct_core.errors import FedctError
from ldct_protocol.flower import Context, Message


def _handle(message: Message, context: Context) -> Message:
    """A SuperNode starts a process for each message, so all state lives in the home."""
    folder, data = (Path(str(context.node_config.get(key, ""))) for key in ("home", "data"))
    if not (folder.is_absolute() and data.is_absolute()):
        raise FedctError('Start the SuperNode with --node-config \'home="/ABSOLUTE" data="/ABSOLUTE"\'.')
    if not SiteHome.exists(folder):
        with new_private_folder(folder):
            # A SuperNode already runs whatever its SuperLink sends, so asking for approval would protect nothing.
            SiteHome.create(folder, SiteSettings(data=data, auto_approve=True))
    home = SiteHome(folder)
    return Outbox(handler_for(SiteWorker(home)), AuditLog(home))(message, context)


app = build_client_app(_handle)
