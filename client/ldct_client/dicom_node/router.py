"""Denoise what has arrived, and send it to the PACS.

An instance leaves the queue only once the PACS has confirmed its result. After a crash it is sent again,
under the same UID, which the PACS recognises as the one that it has.
"""

import io
import logging
import threading
from functools import lru_cache

from pydicom import dcmread
from pydicom.uid import CTImageStorage
from pynetdicom.association import Association
from pynetdicom.status import code_to_category

from ldct_client.dicom_node.association import calling, new_entity, pacs_of
from ldct_client.dicom_node.inbox import is_opted_out
from ldct_client.dicom_node.queue import Instance, NodeQueue
from ldct_client.opt_out.filter import OptOutFilter
from ldct_client.settings import NodeSettings
from ldct_core.errors import FedctError
from ldct_imaging.acquisition.classification import find_departures
from ldct_imaging.archive.series import OPTED_OUT
from ldct_imaging.conversion.convert import encode_derived
from ldct_imaging.dicom.element_parser import EXPLICIT, IMPLICIT
from ldct_imaging.dicom.frames import Frame, Skipped
from ldct_imaging.dicom.header import UNREADABLE, read_header
from ldct_imaging.dicom.reader import Reader
from ldct_imaging.errors import UnusableFileError
from ldct_models.denoise import derivation_of
from ldct_models.model_file import Model, load_model

log = logging.getLogger(__name__)

_INSTANCES_AN_ASSOCIATION = 200
_DUPLICATE_INSTANCE = 0x0111


class Route:
    def __init__(
        self, settings: NodeSettings, queue: NodeQueue, reader: Reader, opt_outs: OptOutFilter
    ) -> None:
        self._settings = settings
        self._queue = queue
        self._reader = reader
        self._opt_outs = opt_outs
        self._model = lru_cache(maxsize=2)(self._load)
        self._last_series = ""

    def send_due(self, stop: threading.Event) -> bool:
        """Return whether there was work. Raises `FedctError` while the PACS or the model cannot be had."""
        due = self._queue.due(_INSTANCES_AN_ASSOCIATION)
        if not due or not self._queue.pins():
            return False
        entity = new_entity(self._settings)
        entity.add_requested_context(CTImageStorage, [EXPLICIT, IMPLICIT])
        with calling(entity, pacs_of(self._settings)) as association:
            for instance in due:
                pins = self._queue.pins()
                if stop.is_set() or not pins:
                    break
                if is_opted_out(self._queue.path(instance.name), self._opt_outs):
                    self._queue.discard_instances([instance.name], OPTED_OUT)
                else:
                    self._route(instance, pins[-1], association)
        return True

    def _route(self, instance: Instance, pinned: str, association: Association) -> None:
        frames = read_header(str(self._queue.path(instance.name)))
        try:
            if isinstance(frames, Skipped):
                raise UnusableFileError(frames.reason)
            model = self._model(self._queue.model_for(instance.series_uid, pinned))
            caution = "; ".join(find_departures(model.card.scans, frames))
            if instance.series_uid != self._last_series:
                self._last_series = instance.series_uid
                log.info("Denoising the series %r with model %.12s.", instance.series_uid, model.sha256)
                if caution:
                    log.warning(
                        "The series %r is unlike the training data: %s.", instance.series_uid, caution
                    )
            for frame in frames:
                if refusal := self._send(frame, model, association):
                    log.warning("The series %r waits: %s.", instance.series_uid, refusal)
                    self._queue.settle(instance, "waiting", refusal)
                    return
        except UnusableFileError as error:
            log.warning("An instance of the series %r was not denoised: %s.", instance.series_uid, error)
            self._queue.settle(
                instance, "waiting" if str(error).startswith(UNREADABLE) else "skipped", str(error)
            )
        else:
            self._queue.settle(instance, "sent", caution)

    def _send(self, frame: Frame, model: Model, association: Association) -> str | None:
        """Why the PACS did not take the result, or None."""
        strength = self._settings.strength
        source = self._reader.read(frame)
        content = encode_derived(
            source, model.denoise(source.image.hu, strength=strength), derivation_of(model, strength)
        )
        image = dcmread(io.BytesIO(content))
        status = association.send_c_store(image).get("Status") if association.is_established else None
        if status is None:
            raise FedctError("The PACS broke off the association.")
        if status == _DUPLICATE_INSTANCE or code_to_category(status) in ("Success", "Warning"):
            return None
        return f"the PACS answered with status {status:04X}"

    def _load(self, sha256: str) -> Model:
        model = load_model(self._queue.model_path(sha256))
        if model.sha256 != sha256:
            raise FedctError(
                f"The pinned model {sha256} has been altered, so nothing is routed. Pin it again."
            )
        return model
