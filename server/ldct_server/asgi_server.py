"""Serve an ASGI application from a background thread."""

import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from ldct_core.errors import FedctError
from ldct_core.periodic_task import repeating

log = logging.getLogger(__name__)

RENEW_EVERY_S = 86400.0

_STOP_DEADLINE_S = 3


@contextmanager
def serving(
    app: ASGIApp, address: str, port: int, *, identity: Callable[[], Path] | None = None
) -> Iterator[int]:
    """Yield the port, which the system chooses if `port` is 0. With `identity`, serve TLS.

    That is called for a fresh key and certificate in one PEM, at the start and then daily.
    """
    try:
        listener = socket.create_server(
            (address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET
        )
    except OSError as error:
        raise FedctError(
            f"Cannot listen on {address} port {port}: {error.strerror}. Choose another port."
        ) from None
    config = uvicorn.Config(
        app,
        ssl_certfile=identity() if identity else None,
        log_config=None,
        log_level="error",
        access_log=False,
        lifespan="off",
        ws="none",
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=30,
        timeout_graceful_shutdown=_STOP_DEADLINE_S,
    )
    try:
        config.load()
    except OSError as error:
        listener.close()
        raise FedctError(
            f"{config.ssl_certfile} cannot be read as a private key and its certificate in PEM: {error.strerror}."
        ) from None
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)

    def renew() -> None:
        assert config.ssl and identity
        try:
            config.ssl.load_cert_chain(identity())
        except OSError as error:
            log.error("The certificate was not renewed, which will be tried again: %s", error)

    with listener, repeating(renew, RENEW_EVERY_S) if identity else nullcontext():
        bound_port = listener.getsockname()[1]
        thread.start()
        try:
            yield bound_port
        finally:
            server.should_exit = True
            thread.join(_STOP_DEADLINE_S + 2)
