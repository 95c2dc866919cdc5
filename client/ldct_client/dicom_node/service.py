"""The DICOM node inside the site daemon."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ldct_client.dicom_node.queue import NodeQueue
from ldct_client.dicom_node.router import Route
from ldct_client.dicom_node.storage_scp import receiving
from ldct_client.home import SiteHome
from ldct_client.opt_out.filter import OptOutFilter
from ldct_client.settings import NodeSettings
from ldct_core.errors import FedctError
from ldct_imaging.dicom.reader import Reader

log = logging.getLogger(__name__)

_IDLE_S = 1.0
_MAX_RETRY_S = 30.0
_EXPIRE_EVERY_S = 5.0
_STOP_DEADLINE_S = 5.0


@contextmanager
def running_node(
    home: SiteHome, settings: NodeSettings, opt_outs: OptOutFilter | None = None
) -> Iterator[None]:
    """Receive and route within the block. `opt_outs` defaults to the list in `home`, without linked IDs."""
    opt_outs = opt_outs or OptOutFilter(home)
    queue, stop, arrived = NodeQueue(home.node_folder), threading.Event(), threading.Event()
    queue.remove_orphans()
    with Reader() as reader, receiving(settings, queue, opt_outs, arrived.set):
        log.info(
            "The DICOM node %s listens on %s port %d.", settings.ae_title, settings.address, settings.port
        )
        route = Route(settings, queue, reader, opt_outs)
        thread = threading.Thread(target=_work, args=(settings, queue, route, arrived, stop), daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            arrived.set()
            thread.join(_STOP_DEADLINE_S)


def _work(
    settings: NodeSettings, queue: NodeQueue, route: Route, arrived: threading.Event, stop: threading.Event
) -> None:
    retry_s, expired_at, last_complaint = 0.0, -_EXPIRE_EVERY_S, ""
    while not stop.wait(retry_s):
        arrived.clear()
        try:
            if time.monotonic() - expired_at >= _EXPIRE_EVERY_S:
                expired_at = time.monotonic()
                routing = bool(settings.pacs and queue.pins())
                if unrouted := queue.expire(settings.retention_days * 86400, keep_waiting=routing):
                    log.warning(
                        "%d received instances reached their retention limit with no route set.", unrouted
                    )
            if not (settings.pacs and route.send_due(stop)):
                arrived.wait(_IDLE_S)
            retry_s, last_complaint = 0.0, ""
        except Exception as error:  # the queue is durable, so whatever it was, trying again loses nothing
            if str(error) != last_complaint:
                last_complaint = str(error)
                log.warning("%s The queue is kept.", error, exc_info=not isinstance(error, FedctError))
            retry_s = min(2 * retry_s + 0.5, _MAX_RETRY_S)
