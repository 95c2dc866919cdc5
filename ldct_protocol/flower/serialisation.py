"""Our messages as Flower's records: one JSON body, and at most one flat array."""

from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.common.constant import ErrorCode
from numpy.typing import NDArray
from pydantic import BaseModel

from ldct_imaging.image import Pixels
from ldct_protocol.schemas.exclusion_reason import Absence
from ldct_protocol.schemas.messages import REPLY, Absent, Instruction, Reply
from ldct_protocol.updates.quantisation import Octets


def to_record(flat: Pixels | Octets) -> ArrayRecord:
    # Bare bytes rather than an .npy file, whose header could claim any size.
    content = flat.astype(flat.dtype.newbyteorder("<"), copy=False).tobytes()
    return ArrayRecord({"flat": Array(flat.dtype.name, flat.shape, "raw", content)})


def pack(body: BaseModel, arrays: ArrayRecord | None = None, *, reply_bytes: int = 0) -> RecordDict:
    """`reply_bytes` is the room that the reply to an instruction gets, beyond that of a short message."""
    content = RecordDict({"body": ConfigRecord({"json": body.model_dump_json()})})
    if reply_bytes:
        content["reply"] = ConfigRecord({"bytes": reply_bytes})
    if arrays is not None:
        content["arrays"] = arrays
    return content


def room_for_reply(instruction: Message) -> int:
    room = instruction.content.config_records.get("reply")
    return int(str(room["bytes"])) if room else 0


def unpack_instruction(message: Message) -> tuple[Instruction, Pixels | None]:
    """Raises `KeyError` or `ValueError` for what this version cannot read."""
    return Instruction.model_validate_json(_body(message)), _array(message, "<f4")


def unpack_reply(message: Message) -> tuple[Reply, Octets | None]:
    """Never raises, and never looks at the text of an error."""
    if message.has_error():
        why = {ErrorCode.NODE_UNAVAILABLE: Absence.OFFLINE, ErrorCode.MESSAGE_UNAVAILABLE: Absence.LATE}
        return Absent(why=why.get(message.error.code, Absence.FAILED)), None
    try:
        return REPLY.validate_json(_body(message)), _array(message, "u1")
    except KeyError, ValueError:
        return Absent(why=Absence.INVALID_REPLY), None


def bare_context(node_id: int = 0) -> Context:
    """For calling an app that was built with all that it needs."""
    return Context(run_id=0, node_id=node_id, node_config={}, state=RecordDict(), run_config={})


def _body(message: Message) -> str:
    return str(message.content.config_records["body"]["json"])


def _array(message: Message, dtype: str) -> NDArray[Any] | None:
    record = message.content.array_records.get("arrays")
    return None if record is None else np.frombuffer(record["flat"].data, dtype)
