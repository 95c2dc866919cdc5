"""Read the pixels of catalogued frames."""

import os
import queue
from collections.abc import Callable, Iterable, Iterator
from typing import Self

from ldct_core.prefetch import map_ahead
from ldct_imaging.dicom import pixels
from ldct_imaging.dicom.decoder_process import DecoderProcess
from ldct_imaging.dicom.frames import Frame
from ldct_imaging.dicom.header import reason_for
from ldct_imaging.dicom.pixel_format import Stored
from ldct_imaging.dicom.pixels import Source
from ldct_imaging.errors import UnusableFileError

DECODE_DEADLINE_S = 60.0


class Reader:
    """Safe to share between threads. Codecs run in child processes, started when first needed."""

    def __init__(self, *, workers: int | None = None) -> None:
        self._decoders = [DecoderProcess() for _ in range(workers or min(os.cpu_count() or 1, 8))]
        self._idle: queue.LifoQueue[DecoderProcess] = queue.LifoQueue()
        for decoder in self._decoders:
            self._idle.put(decoder)

    def read(self, frame: Frame) -> Source:
        """Raises `UnusableFileError`, whatever is wrong with the file."""
        try:
            return pixels.read_source(frame, self._decode_apart if frame.compressed else pixels.decode)
        except UnusableFileError:
            raise
        except Exception as error:
            raise UnusableFileError(reason_for(error, "undecodable pixel data")) from error

    def map[Item, Result](self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Apply `work`, which may call `read`, in order and only a few items ahead of the consumer."""
        return map_ahead(work, items, len(self._decoders))

    def _decode_apart(self, frame: Frame) -> Stored:
        decoder = self._idle.get()  # bounded, as every holder is under the deadline
        try:
            return decoder.decode(frame, deadline_s=DECODE_DEADLINE_S)
        finally:
            self._idle.put(decoder)

    def close(self) -> None:
        for decoder in self._decoders:
            decoder.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
