"""Stop on Ctrl-C and SIGTERM alike.

The interrupt can land anywhere, and a library may swallow it or raise something else while cleaning up.
So it is also remembered, for the daemons' loops to ask.
"""

import signal

_received: list[int] = []  # not an Event, whose lock the interrupted code could be holding


def interrupt_on_signals() -> None:
    def interrupt(number: int, _frame: object) -> None:
        _received.append(number)
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # as it is in a shell's background job
        signal.signal(signal.SIGINT, interrupt)


def stopping() -> bool:
    return bool(_received)
