"""The last stop of a reply before it leaves a real site."""

import hashlib
from typing import Any

from ldct_client.federation.client_app import Handler, absence_for
from ldct_client.governance.audit_log import AuditLog
from ldct_core.errors import FedctError
from ldct_protocol.flower import Context, Message
from ldct_protocol.flower.serialisation import pack, unpack_instruction, unpack_reply
from ldct_protocol.schemas.messages import Absent
from ldct_protocol.secure_aggregation.messages import Answer


class Outbox:
    """Writes each reply to the audit log first. An instruction that comes again gets the same reply again."""

    def __init__(self, handler: Handler, audit: AuditLog) -> None:
        self._handler, self._audit = handler, audit
        self._last: Message | None = None
        self._unrecorded = 0

    def __call__(self, instruction: Message, context: Context) -> Message:
        if not self._last or self._last.metadata.reply_to_message_id != instruction.metadata.message_id:
            self._last = self._handler(instruction, context)
        try:
            if self._unrecorded:
                self._audit.record("sent while the log could not be written", absences=self._unrecorded)
                self._unrecorded = 0
            self._audit.record("sent", **_asked(instruction), **_contents(self._last))
        except (OSError, FedctError) as error:
            # Only the code that says why may leave unrecorded, and it is counted.
            self._unrecorded += 1
            return Message(pack(Absent(why=absence_for(error))), reply_to=instruction)
        return self._last


def _asked(message: Message) -> dict[str, Any]:
    try:
        instruction, _ = unpack_instruction(message)
    except KeyError, ValueError:
        return {}
    return {"job": instruction.job_id, "round": instruction.round, "masked": instruction.masked}


def _contents(message: Message) -> dict[str, Any]:
    reply, array = unpack_reply(message)
    body = reply.model_dump(mode="json", exclude_none=True)
    if isinstance(reply, Answer):  # shares of secrets stay off the disk
        body = {"kind": reply.kind, "sha256": hashlib.sha256(reply.model_dump_json().encode()).hexdigest()}
    if array is None:
        return {"message": body}
    return {
        "message": body,
        "update": {"bytes": array.nbytes, "sha256": hashlib.sha256(array.data).hexdigest()},
    }
