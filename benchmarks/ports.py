"""A port for a program that is about to start."""

import secrets
import socket
from contextlib import suppress

_PORTS = range(15000, 32000)
"""Below those that the system gives to outgoing connections, which could take one in the meantime."""
_handed_out: set[int] = set()


def free_port() -> int:
    while True:
        if (port := secrets.choice(_PORTS)) not in _handed_out:
            _handed_out.add(port)
            with suppress(OSError), socket.create_server(("127.0.0.1", port)):
                return port
