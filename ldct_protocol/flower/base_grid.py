"""What our two Grids share: the one in a simulation's process, and the one behind the fleet endpoint."""

import secrets
from abc import abstractmethod
from collections.abc import Iterable

from flwr.app import Message, Metadata, RecordDict
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.proto.node_pb2 import NodeInfo
from flwr.serverapp import Grid
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity


def online_sites(grid: Grid) -> dict[str, int]:
    """Node ids by site name, on any Grid. A stock SuperLink may not know names."""
    return dict(sorted((node.name or f"node-{node.node_id}", node.node_id) for node in grid.get_nodes()))


def addressed(message: Message, run_id: int) -> Message:
    """The message with an id and a run. The id is random, where Flower would hash the content for it."""
    old = message.metadata
    metadata = Metadata(
        run_id,
        secrets.token_hex(32),
        old.src_node_id,
        old.dst_node_id,
        old.reply_to_message_id,
        old.group_id,
        old.created_at,
        old.ttl,
        old.message_type,
    )
    return Message(metadata=metadata, content=message.content)  # type: ignore[call-overload, no-any-return]


class OwnGrid(Grid):
    def __init__(self) -> None:
        self._run = Run.create_empty(1)
        # Message() reads these process-wide values. `addressed` puts the true run in later.
        TaskIdentity.run_id, TaskIdentity.task_id, TaskIdentity.node_id = 1, 1, SUPERLINK_NODE_ID

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        return [node.node_id for node in self.get_nodes()]

    @abstractmethod
    def get_nodes(self) -> Iterable[NodeInfo]: ...
