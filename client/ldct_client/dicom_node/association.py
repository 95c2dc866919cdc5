"""The node's application entity: its deadlines, and associations that it opens to the PACS."""

import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from pynetdicom import _config, evt
from pynetdicom.ae import ApplicationEntity
from pynetdicom.association import Association
from pynetdicom.events import Event

from ldct_client.settings import NodeSettings, Pacs
from ldct_core.errors import FedctError

SUCCESS = 0x0000

_CONNECT_DEADLINE_S = 10
_MESSAGE_DEADLINE_S = 120
_MAX_PDU_BYTES = 2**20

# pynetdicom's own log would hold patients' names, and costs time on every message.
_config.LOG_HANDLER_LEVEL = "none"
_config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False
logging.getLogger("pynetdicom").setLevel(logging.CRITICAL)


def new_entity(settings: NodeSettings) -> ApplicationEntity:
    entity = ApplicationEntity(settings.ae_title)
    entity.connection_timeout = entity.acse_timeout = _CONNECT_DEADLINE_S
    entity.dimse_timeout = entity.network_timeout = _MESSAGE_DEADLINE_S
    entity.maximum_pdu_size = _MAX_PDU_BYTES
    return entity


def send_without_delay(event: Event) -> None:
    """Nagle's algorithm would hold each short message for 40 ms."""
    transport = event.assoc.dul.socket
    if transport and transport.socket:
        transport.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def pacs_of(settings: NodeSettings) -> Pacs:
    if settings.pacs is None:
        raise FedctError("site.toml names no PACS. Add a [node.pacs] table with ae_title, host and port.")
    return settings.pacs


@contextmanager
def calling(entity: ApplicationEntity, pacs: Pacs) -> Iterator[Association]:
    where = f"The PACS {pacs.ae_title} at {pacs.host}:{pacs.port}"
    try:
        association = entity.associate(
            pacs.host,
            pacs.port,
            ae_title=pacs.ae_title,
            evt_handlers=[(evt.EVT_CONN_OPEN, send_without_delay)],
        )
    except OSError as error:
        raise FedctError(f"{where} cannot be reached: {error.strerror}.") from None
    if association.is_rejected or (association.rejected_contexts and not association.accepted_contexts):
        raise FedctError(
            f"{where} refuses {entity.ae_title}. Have that title allowed there for this service."
        )
    if not association.is_established:
        raise FedctError(f"{where} cannot be reached.")
    try:
        yield association
    except BaseException:
        association.abort()
        raise
    association.release()
