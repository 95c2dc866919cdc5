"""Put one question to several sites, and sort their answers."""

from collections.abc import Iterable, Mapping

from ldct_protocol.flower import ArrayRecord, Grid, Message
from ldct_protocol.flower.base_grid import online_sites
from ldct_protocol.flower.serialisation import pack, unpack_reply
from ldct_protocol.schemas.exclusion_reason import Absence
from ldct_protocol.schemas.messages import Absent, Action, Instruction, Reply
from ldct_protocol.secure_aggregation.messages import Step
from ldct_protocol.updates.quantisation import Octets

# The deadline ends a round. Were the message to expire with it, a reply just in time could be lost.
_TTL_MARGIN_S = 600


class Exchange[Expected: Reply]:
    def __init__(
        self,
        grid: Grid,
        action: Action,
        instruction: Instruction,
        sites: Mapping[str, int],
        expected: tuple[type[Expected], ...],
        arrays: ArrayRecord | None = None,
        *,
        steps: Mapping[str, Step] | None = None,
        reply_bytes: int = 0,
    ) -> None:
        """`sites` holds node ids by name, and `steps` what is particular to each."""
        self._grid, self._sites, self._expected = grid, dict(sites), expected
        self._deadline_s = instruction.job.round_deadline_s
        self.messages = [
            Message(
                pack(
                    instruction.model_copy(
                        update={"job": instruction.job.seen_by(site), "step": steps and steps[site]}
                    ),
                    arrays,
                    reply_bytes=reply_bytes,
                ),
                node_id,
                action.value,
                ttl=self._deadline_s + _TTL_MARGIN_S,
            )
            for site, node_id in sites.items()
        ]

    def send(self) -> Iterable[Message]:
        return self._grid.send_and_receive(self.messages, timeout=self._deadline_s) if self.messages else []

    def run(self) -> dict[str, Expected | Absent]:
        return {site: answer for site, (answer, _) in self.answers(self.send()).items()}

    def answers(self, replies: Iterable[Message]) -> dict[str, tuple[Expected | Absent, Octets | None]]:
        """An answer for every site that was asked, in the order of their names, whatever order they came in."""
        by_node = {reply.metadata.src_node_id: reply for reply in replies}
        # For a site that went away Flower replies in its own name, so that reply matches no site here.
        online = {} if by_node.keys() >= set(self._sites.values()) else online_sites(self._grid)
        answers: dict[str, tuple[Expected | Absent, Octets | None]] = {}
        for site, node_id in sorted(self._sites.items()):
            if node_id not in by_node:
                answers[site] = Absent(why=Absence.LATE if site in online else Absence.OFFLINE), None
                continue
            reply, array = unpack_reply(by_node[node_id])
            if isinstance(reply, Absent) or isinstance(reply, self._expected):  # noqa: SIM101, as mypy needs
                answers[site] = reply, array
            else:
                answers[site] = Absent(why=Absence.INVALID_REPLY), None
        return answers
