"""The coordinator's Grid, on the in-memory state that Flower's Fleet routes serve.

Content travels inside the message, in one request each way. Flower's object store would take seven,
and would let any site read any object, so its routes are not served at all.
"""

import threading
import time
from collections.abc import Callable, Iterable

from flwr.app import Message
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID
from flwr.proto.message_pb2 import ObjectTree
from flwr.proto.node_pb2 import NodeInfo
from flwr.server.superlink.linkstate import LinkStateFactory
from flwr.supercore.constant import FLWR_IN_MEMORY_DB_NAME, NOOP_FEDERATION_ID, NodeStatus, TaskType
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.superlink.federation import NoOpFederationManager

from ldct_protocol.flower.base_grid import OwnGrid, addressed

_RECHECK_S = 1.0
_DEFAULT_TIMEOUT_S = 3600.0


class FleetGrid(OwnGrid):
    """One exchange at a time."""

    def __init__(self) -> None:
        super().__init__()
        self.factory = LinkStateFactory(FLWR_IN_MEMORY_DB_NAME, NoOpFederationManager(), ObjectStoreFactory())
        self.state = self.factory.state()
        self.on_instruction: Callable[[], None] = lambda: None
        """Set by the endpoint, to wake its long polls."""
        self.activity = threading.Event()
        """Set by the endpoint when a site has replied or left."""
        self._open: dict[int, Message] = {}
        self._node_ids: dict[str, int] = {}

    def admit(self, name: str, public_key_pem: str) -> None:
        """Let this key in as `name`, in place of any key that had the name."""
        key = public_key_pem.encode()
        if self.state.get_node_id_by_public_key(key) is None:
            self.expel(name)
            self._node_ids[name] = self.state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key, 0, name=name)

    def admitted(self) -> set[str]:
        return set(self._node_ids)

    def expel(self, name: str) -> None:
        """Refuse this site's key from now on, and any reply that it still owes."""
        if (node_id := self._node_ids.pop(name, None)) is not None:
            self._open.pop(node_id, None)
            self.state.delete_node(NOOP_FLWR_AID, node_id)
            self.activity.set()

    def open_instruction(self, node_id: int | None) -> Message | None:
        """What this node has been asked and has not answered."""
        return None if node_id is None else self._open.get(node_id)

    def mark_answered(self, instruction: Message) -> None:
        if self._open.get(instruction.metadata.dst_node_id) is instruction:
            self._open.pop(instruction.metadata.dst_node_id, None)

    def get_nodes(self) -> Iterable[NodeInfo]:
        return self.state.get_node_info(statuses=[NodeStatus.ONLINE])

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        self._keep_run_alive()
        ids = []
        for message in (addressed(message, self.run.run_id) for message in messages):
            message_id = message.metadata.message_id
            # The pull route drops a message whose id the object store does not know.
            self.state.object_store.preregister(self.run.run_id, ObjectTree(object_id=message_id))
            if self.state.store_message_ins(message):
                self._open[message.metadata.dst_node_id] = message
                ids.append(message_id)
        self.on_instruction()
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        replies = self.state.get_message_res(set(message_ids), self.run.run_id)
        for reply in replies:
            reply.metadata.created_at = time.time()  # when it arrived, and by our clock
        return replies

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        deadline = time.monotonic() + (_DEFAULT_TIMEOUT_S if timeout is None else timeout)
        replies: list[Message] = []
        try:
            waiting = set(self.push_messages(messages))
            while waiting and (left_s := deadline - time.monotonic()) > 0 and self._heartbeat():
                self.activity.wait(min(left_s, _RECHECK_S))
                self.activity.clear()
                arrived = self.pull_messages(waiting)
                waiting -= {reply.metadata.reply_to_message_id for reply in arrived}
                replies += arrived
        finally:
            self._open.clear()
            self.state.cleanup_run(self.run.run_id)
        return replies

    def _heartbeat(self) -> bool:
        task_id = self.run.primary_task_id
        return task_id is not None and self.state.acknowledge_task_heartbeat(task_id)

    def _keep_run_alive(self) -> None:
        """Flower ends a run after a minute without a heartbeat. Runs are disposable, so start another."""
        if not self._heartbeat():
            run_id = self.state.create_run(
                None, None, None, {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP
            )
            (run,) = self.state.get_run_info(run_ids=[run_id])
            assert run.primary_task_id is not None
            self.state.claim_task(run.primary_task_id)
            self.state.activate_task(run.primary_task_id)
            self.set_run(run)
