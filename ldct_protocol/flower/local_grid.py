"""A Grid whose nodes are ClientApps in this process."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor, Future, wait

from flwr.app import Message
from flwr.clientapp import ClientApp
from flwr.proto.node_pb2 import NodeInfo

from ldct_protocol.flower.base_grid import OwnGrid, addressed
from ldct_protocol.flower.serialisation import bare_context

_FIRST_NODE_ID = 2


class LocalGrid(OwnGrid):
    def __init__(self, apps: Mapping[str, ClientApp], executor: Executor) -> None:
        super().__init__()
        self._nodes = dict(enumerate(apps.items(), _FIRST_NODE_ID))
        self._executor = executor
        self._running: dict[str, Future[Message]] = {}

    def get_nodes(self) -> list[NodeInfo]:
        return [NodeInfo(node_id=node_id, name=name) for node_id, (name, _) in self._nodes.items()]

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        ids = []
        for message in (addressed(message, self.run.run_id) for message in messages):
            node_id = message.metadata.dst_node_id
            _, app = self._nodes[node_id]
            ids.append(message.metadata.message_id)
            self._running[ids[-1]] = self._executor.submit(app, message, bare_context(node_id))
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        done = [message_id for message_id in message_ids if self._running[message_id].done()]
        return [self._running.pop(message_id).result() for message_id in done]

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        """Ignores `timeout`. Sites queue for this machine's cores, and the model must not depend on its speed."""
        ids = self.push_messages(messages)
        wait([self._running[message_id] for message_id in ids])
        return self.pull_messages(ids)
