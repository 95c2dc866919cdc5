"""A site's outward connection. It calls the installed ClientApp, fetches no code and opens no port."""

import logging
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime

import httpx
from flwr.app import Message
from flwr.clientapp import ClientApp
from flwr.common.constant import HEARTBEAT_MIN_INTERVAL, SYSTEM_TIME_TOLERANCE, TIMESTAMP_TOLERANCE
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.fleet_pb2 import (
    ActivateNodeRequest,
    DeactivateNodeRequest,
    PullMessagesRequest,
    PushMessagesRequest,
)
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.message_pb2 import ObjectTree
from flwr.proto.node_pb2 import Node
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from ldct_core.errors import FedctError
from ldct_protocol.flower.base_grid import addressed
from ldct_protocol.flower.serialisation import bare_context
from ldct_protocol.security.keys import PrivateKey, public_pem
from ldct_protocol.security.tls import explain_connection_failure

log = logging.getLogger(__name__)

_REQUEST_DEADLINE_S = 60.0
_GOODBYE_DEADLINE_S = 2.0
_MAX_RETRY_S = 5.0


class FleetLink:
    def __init__(self, url: str, tls: ssl.SSLContext, key: PrivateKey) -> None:
        self._url = url
        self._tls = tls
        self._key = key
        self._node: Node | None = None

    def serve(
        self, app: ClientApp, stopping: Callable[[], bool], on_idle: Callable[[], None] = lambda: None
    ) -> None:
        """Answer instructions until `stopping` or an interrupt, reconnecting after any outage.

        `on_idle` is called before each poll and each attempt to connect.
        Raises `FedctError` only where a person has to act and the first connection shows it.
        """
        retry_s, last_complaint, ever_connected = 0.0, "", False
        while not stopping():
            on_idle()
            time.sleep(retry_s)
            try:
                with self.connect() as client:
                    log.info("Connected to %s.", self._url)
                    retry_s, last_complaint, ever_connected = 0.0, "", True
                    while not stopping():
                        on_idle()
                        if instruction := self.receive(client):
                            self.send(
                                client, app(instruction, bare_context(instruction.metadata.dst_node_id))
                            )
            except httpx.HTTPError as error:
                complaint, lasting = self._explain(error)
                if lasting and not ever_connected:
                    raise FedctError(complaint) from None
                if complaint != last_complaint and not (lasting and retry_s == 0):
                    log.warning("%s Trying again until it works.", complaint)
                    last_complaint = complaint
                retry_s = min(2 * retry_s + 0.1, _MAX_RETRY_S)

    @contextmanager
    def connect(self) -> Iterator[FleetHttpClient]:
        with self._client(_REQUEST_DEADLINE_S) as client:
            key = public_pem(self._key.public_key()).encode()
            answer = client.ActivateNode(
                ActivateNodeRequest(public_key=key, heartbeat_interval=HEARTBEAT_MIN_INTERVAL)
            )
            node = self._node = Node(node_id=answer.node_id)
            ended = threading.Event()
            threading.Thread(target=self._beat, args=(node, ended), daemon=True).start()
            reconnecting = False
            try:
                yield client
            except httpx.HTTPError:
                reconnecting = (
                    True  # a goodbye would take the site out of the round that it is about to rejoin
                )
                raise
            finally:
                ended.set()
                if not reconnecting:
                    with suppress(httpx.HTTPError), self._client(_GOODBYE_DEADLINE_S) as last:
                        last.DeactivateNode(DeactivateNodeRequest(node_id=node.node_id))

    def receive(self, client: FleetHttpClient) -> Message | None:
        answer = client.PullMessages(PullMessagesRequest(node=self._node))
        return message_from_proto(answer.messages_list[0]) if answer.messages_list else None

    def send(self, client: FleetHttpClient, reply: Message) -> None:
        reply = addressed(reply, reply.metadata.run_id)
        tree = ObjectTree(object_id=reply.metadata.message_id)
        try:
            client.PushMessages(
                PushMessagesRequest(
                    node=self._node, messages_list=[message_to_proto(reply)], message_object_trees=[tree]
                )
            )
        except httpx.HTTPStatusError as error:
            if error.response.status_code != httpx.codes.CONFLICT:
                raise
            log.warning("The coordinator had moved on, so this reply was dropped.")

    def _client(self, deadline_s: float) -> FleetHttpClient:
        signer = NodeAuthHttpInterceptor(self._key, self._key.public_key())
        return FleetHttpClient(self._url, interceptors=[signer], verify=self._tls, timeout=deadline_s)

    def _beat(self, node: Node, ended: threading.Event) -> None:
        with self._client(_REQUEST_DEADLINE_S) as client:
            while not ended.wait(HEARTBEAT_MIN_INTERVAL / 3):
                with suppress(httpx.HTTPError):  # the main loop meets the same fault, and reports it
                    client.SendNodeHeartbeat(
                        SendNodeHeartbeatRequest(node=node, heartbeat_interval=HEARTBEAT_MIN_INTERVAL)
                    )

    def _explain(self, error: httpx.HTTPError) -> tuple[str, bool]:
        """What went wrong, and whether it will last until somebody acts."""
        if not isinstance(error, httpx.HTTPStatusError):
            return explain_connection_failure(self._url, error)
        if error.response.status_code != httpx.codes.UNAUTHORIZED:
            return f"The coordinator at {self._url} answered {error.response.status_code}.", False
        if complaint := clock_complaint(error.response):
            return complaint, False
        return (
            f"The coordinator at {self._url} does not know this site's key. Ask for a new invitation.",
            True,
        )


def clock_complaint(response: httpx.Response) -> str | None:
    """Flower refuses a signature whose time is too far from the coordinator's."""
    date = response.headers.get("date")
    ahead_s = time.time() - parsedate_to_datetime(date).timestamp() if date else 0
    if -TIMESTAMP_TOLERANCE < ahead_s < SYSTEM_TIME_TOLERANCE:
        return None
    gap = f"{abs(ahead_s):.0f} s {'ahead of' if ahead_s > 0 else 'behind'}"
    return f"This machine's clock is {gap} the coordinator's, so it refuses us. Set both by NTP."
