"""Work that the coordinator does again and again, beside the round loop."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_JOIN_DEADLINE_S = 15.0


@contextmanager
def repeating(work: Callable[[], None], every_s: float) -> Iterator[None]:
    stop = threading.Event()

    def loop() -> None:
        while not stop.wait(every_s):
            work()

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(_JOIN_DEADLINE_S)
