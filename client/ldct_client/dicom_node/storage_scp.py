"""C-ECHO and C-STORE, for listed callers only."""

import errno
import hashlib
import io
import ipaddress
import logging
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from pydicom.uid import UID
from pynetdicom import evt
from pynetdicom.events import Event
from pynetdicom.presentation import AllStoragePresentationContexts

from ldct_client.dicom_node.association import SUCCESS, new_entity, send_without_delay
from ldct_client.dicom_node.queue import NodeQueue, safe_name
from ldct_client.opt_out.filter import OptOutFilter, decode_patient_header
from ldct_client.settings import NodeSettings
from ldct_core.atomic_files import write_file
from ldct_core.errors import FedctError
from ldct_imaging.archive.patients.evidence import is_plausible_uid
from ldct_imaging.archive.series import OPTED_OUT
from ldct_imaging.dicom.element_parser import (
    EXPLICIT,
    IMPLICIT,
    MAX_FILE_BYTES,
    TRANSFER_SYNTAX,
    read_elements,
    text,
)
from ldct_imaging.dicom.frames import DENOISE
from ldct_imaging.dicom.header import DERIVATION_PREFIX, LOSSY_SYNTAXES, READABLE_SYNTAXES
from ldct_imaging.dicom.patient_header import PATIENT_TAGS
from ldct_imaging.errors import UnusableFileError

log = logging.getLogger(__name__)

_VERIFICATION = "1.2.840.10008.1.1"
_OUT_OF_RESOURCES = 0xA700
_CANNOT_UNDERSTAND = 0xC000
_CALLING_TITLE_NOT_RECOGNISED = (0x01, 0x01, 0x03)  # permanent, by the service user (PS3.8 table 9-21)
_SERIES_UID, _DERIVATION = 0x0020000E, 0x00082111
# The first that a caller offers is taken, so a PACS that can transcode never picks a lossy one for us.
_SYNTAXES = [
    EXPLICIT,
    IMPLICIT,
    *sorted(READABLE_SYNTAXES - {EXPLICIT, IMPLICIT}, key=lambda uid: (uid in LOSSY_SYNTAXES, uid)),
]


class PortTakenError(FedctError):
    pass


@contextmanager
def receiving(
    settings: NodeSettings, queue: NodeQueue, opt_outs: OptOutFilter, on_arrival: Callable[[], None]
) -> Iterator[None]:
    entity = new_entity(settings)
    entity.require_called_aet = True
    entity.add_supported_context(_VERIFICATION)
    # A study comes with its scouts and reports. Refusing those would make the sender fail the whole study.
    for context in AllStoragePresentationContexts:
        entity.add_supported_context(UID(str(context.abstract_syntax)), _SYNTAXES)

    def store(event: Event) -> int:
        status = _store(event, settings, queue, opt_outs)
        on_arrival()
        return status

    handlers: list[evt.EventHandlerType] = [
        (evt.EVT_CONN_OPEN, send_without_delay),
        (evt.EVT_CONN_OPEN, lambda event: _drop_unlisted_host(event, settings)),
        (evt.EVT_REQUESTED, lambda event: _reject_unlisted_title(event, settings)),
        (evt.EVT_C_STORE, store),
    ]
    try:
        entity.start_server((str(settings.address), settings.port), block=False, evt_handlers=handlers)
    except OSError as error:
        failure = PortTakenError if error.errno == errno.EADDRINUSE else FedctError
        raise failure(
            f"The DICOM node cannot listen on {settings.address} port {settings.port}: {error.strerror}."
        ) from None
    try:
        yield
    finally:
        entity.shutdown()


def _titles_at(address: str, settings: NodeSettings) -> set[str]:
    """The titles that may call from this address. Names are looked up each time, as their addresses change."""
    peer = ipaddress.ip_address(address)
    peer = getattr(peer, "ipv4_mapped", None) or peer
    titles = set()
    for caller in settings.allowed_callers:
        with suppress(OSError, ValueError):
            if any(
                ipaddress.ip_address(found[4][0]) == peer for found in socket.getaddrinfo(caller.host, None)
            ):
                titles.add(caller.ae_title)
    return titles


def _drop_unlisted_host(event: Event, settings: NodeSettings) -> None:
    """Before a byte from it is parsed."""
    address, transport = event.assoc.requestor.address, event.assoc.dul.socket
    if not _titles_at(address, settings) and transport and transport.socket:
        log.warning("Refused a DICOM connection from %s, which is not among the callers.", address)
        transport.socket.shutdown(socket.SHUT_RDWR)


def _reject_unlisted_title(event: Event, settings: NodeSettings) -> None:
    requestor = event.assoc.requestor
    title = requestor.primitive.calling_ae_title.strip() if requestor.primitive else ""
    if title not in _titles_at(requestor.address, settings):
        log.warning("Refused %r at %s, which is not among the callers.", title, requestor.address)
        event.assoc.acse.send_reject(*_CALLING_TITLE_NOT_RECOGNISED)
        event.assoc.kill()


def _store(event: Event, settings: NodeSettings, queue: NodeQueue, opt_outs: OptOutFilter) -> int:
    content = event.encoded_dataset()  # the bytes as they came, undecoded
    sop_uid = str(event.file_meta.MediaStorageSOPInstanceUID)
    try:
        if len(content) > MAX_FILE_BYTES:
            return _OUT_OF_RESOURCES
        values = read_elements(
            io.BytesIO(content), len(content), {_SERIES_UID, _DERIVATION, TRANSFER_SYNTAX, *PATIENT_TAGS}
        ).values
        series_uid = text(values.get(_SERIES_UID, b""))
        if text(values.get(_DERIVATION, b"")).startswith(DERIVATION_PREFIX + DENOISE):
            return SUCCESS  # our own result, forwarded back by the PACS
        patient = decode_patient_header(values)
        if sop_uid == series_uid or not is_plausible_uid(sop_uid):
            # Instances with a constant UID would overwrite each other.
            sop_uid += f"/{hashlib.sha256(content).hexdigest()}"
        if not opt_outs.matches_patient(patient):
            if fetch_directory := queue.expected_in(series_uid):
                output_path = fetch_directory / f"{safe_name(sop_uid)}.dcm"
                if not output_path.exists():
                    write_file(output_path, content)
                return SUCCESS
            if not queue.add(series_uid, sop_uid, content, limit_bytes=settings.inbox_gb * 1e9):
                log.error("The node's inbox is full (%g GB), so an instance was refused.", settings.inbox_gb)
                return _OUT_OF_RESOURCES
        # Tested again, since a purge may have run between the first test and the write. The status is still
        # Success, or the sender would retry.
        if opt_outs.matches_patient(patient):
            queue.record_skipped(series_uid, sop_uid, OPTED_OUT)
    except UnusableFileError as error:
        log.warning("Refused the instance %r: %s.", sop_uid, error)
        return _CANNOT_UNDERSTAND
    except (OSError, FedctError) as error:
        log.error("Refused an instance that could not be stored: %s", error)
        return _OUT_OF_RESOURCES
    return SUCCESS
