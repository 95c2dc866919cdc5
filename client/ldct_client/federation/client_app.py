"""The site worker as a Flower ClientApp. No exception's text gets past this file."""

import logging
from collections.abc import Callable

import torch

from ldct_client.federation.errors import AbsentError
from ldct_client.federation.worker import SiteWorker
from ldct_core.disk_space import is_full_disk
from ldct_core.errors import FedctError
from ldct_models.losses.perceptual import NoVggError
from ldct_protocol.flower import ClientApp, Context, Message
from ldct_protocol.flower.serialisation import pack, to_record, unpack_instruction
from ldct_protocol.schemas.exclusion_reason import Absence
from ldct_protocol.schemas.messages import Absent, Action, Reply
from ldct_protocol.schemas.site_profile import SOFTWARE
from ldct_protocol.updates.quantisation import Octets

log = logging.getLogger(__name__)


Handler = Callable[[Message, Context], Message]


def handler_for(worker: SiteWorker) -> Handler:
    def handle(message: Message, _context: Context) -> Message:
        reply: Reply
        try:
            reply, update = _answer(worker, message)
        except Exception as error:
            why = absence_for(error)
            reply, update = Absent(why=why, software=SOFTWARE if why is Absence.INCOMPATIBLE else None), None
            if why is Absence.OUT_OF_MEMORY:
                worker.close()
        return Message(pack(reply, None if update is None else to_record(update)), reply_to=message)

    return handle


def build_client_app(handler: Handler) -> ClientApp:
    def handle(message: Message, context: Context) -> Message:
        try:
            return handler(message, context)
        except Exception as error:
            return Message(pack(Absent(why=absence_for(error))), reply_to=message)

    app = ClientApp()
    for action in Action:
        category, _, name = action.partition(".")
        getattr(app, category)(name or "default")(handle)
    return app


def _answer(worker: SiteWorker, message: Message) -> tuple[Reply, Octets | None]:
    try:
        instruction, weights = unpack_instruction(message)
    except (KeyError, ValueError) as error:
        log.error("%s cannot read the coordinator's instruction: %s", SOFTWARE, error)
        raise AbsentError(Absence.INCOMPATIBLE) from None
    worker.require_idle()
    action = Action(message.metadata.message_type)
    if action is Action.PREPARE:
        return worker.prepare(instruction), None
    if action is Action.MASK:
        answer, masked = worker.mask(instruction)
        return answer, None if masked is None else masked.octets
    if weights is None:
        raise AbsentError(Absence.INCOMPATIBLE)
    if action is Action.TRAIN:
        return worker.train(instruction, weights)
    return (worker.score if action is Action.SCORE else worker.keep)(instruction, weights), None


def absence_for(error: Exception) -> Absence:
    if isinstance(error, AbsentError):
        return error.why
    log.error(
        "The job's step failed: %s",
        error,
        exc_info=None if isinstance(error, FedctError | OSError) else error,
    )
    if isinstance(error, NoVggError):
        return Absence.NO_VGG
    # On a CPU, torch has no class for it.
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
        return Absence.OUT_OF_MEMORY
    if is_full_disk(error):
        return Absence.DISK_FULL
    return Absence.FAILED
