"""A child process that decodes compressed frames, so that a crashing codec costs one file.

It is a plain subprocess rather than a multiprocessing child, which would import the caller's script again.
"""

import os
import pickle
import subprocess
import sys
import threading
import warnings
from contextlib import suppress

from ldct_imaging.dicom.frames import Frame
from ldct_imaging.dicom.header import reason_for
from ldct_imaging.dicom.pixel_format import Stored
from ldct_imaging.dicom.pixels import decode
from ldct_imaging.errors import UnusableFileError


class DecoderProcess:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def decode(self, frame: Frame, *, deadline_s: float) -> Stored:
        if self._process is None or self._process.poll() is not None:
            self.close()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        process = self._process
        assert process.stdin and process.stdout
        watchdog = threading.Timer(deadline_s, process.kill)
        watchdog.start()
        try:
            pickle.dump(frame, process.stdin)
            process.stdin.flush()
            answer: Stored | str = pickle.load(process.stdout)
        except EOFError, OSError, pickle.UnpicklingError:
            self.close()
            raise UnusableFileError(f"the decoder crashed, or took over {deadline_s:g} s") from None
        finally:
            watchdog.cancel()
        if isinstance(answer, str):
            raise UnusableFileError(answer)
        return answer

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(BrokenPipeError), process:
                process.kill()


def _serve() -> None:
    warnings.simplefilter("ignore")
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # codecs print their complaints
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        frame = pickle.load(sys.stdin.buffer)
        answer: Stored | str
        try:
            answer = decode(frame)
        except Exception as error:
            answer = reason_for(error, "undecodable pixel data")
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
