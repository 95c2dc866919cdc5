"""A stretch of network between a site and the coordinator that can be read, and can fail."""

import asyncio
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from ldct_protocol.security.tls import pinned_context
from ldct_server.home import ServerHome


class Relay:
    """It ends TLS with the coordinator's own key, so it sees the very bytes that the coordinator does."""

    def __init__(self, home: ServerHome) -> None:
        self._home, self._loop = home, asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._writers: list[asyncio.StreamWriter] = []
        self.port = 0
        self.received = bytearray()
        self.on_upload: Callable[[bytes], None] = lambda part: None
        self.is_down = False
        """While it is, nothing passes and no connection is closed, as with a cut cable."""

    def __enter__(self) -> Self:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self._home.folder / "server.pem")
        self._server = self._loop.run_until_complete(
            asyncio.start_server(self._carry, "127.0.0.1", 0, ssl=tls)
        )
        self.port = self._server.sockets[0].getsockname()[1]
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        async def stop() -> None:
            self._server.close()
            for writer in self._writers:
                writer.transport.abort()
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(stop(), self._loop).result(10)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(10)
        self._loop.close()

    async def _carry(self, from_site: asyncio.StreamReader, to_site: asyncio.StreamWriter) -> None:
        self._writers.append(to_site)
        tls = pinned_context((self._home.folder / "authority.pem").read_text())
        with suppress(OSError, asyncio.CancelledError):
            from_server, to_server = await asyncio.open_connection(
                "localhost", self._home.settings.port, ssl=tls
            )
            self._writers.append(to_server)
            await asyncio.gather(
                self._pump(from_site, to_server, True), self._pump(from_server, to_site, False)
            )
        if not self.is_down:
            to_site.close()

    async def _pump(
        self, source: asyncio.StreamReader, target: asyncio.StreamWriter, is_upload: bool
    ) -> None:
        is_cut = False
        with suppress(OSError):
            while part := await source.read(2**16):
                if not (is_cut := is_cut or self.is_down):
                    target.write(part)
                    await target.drain()
                    if is_upload:
                        self.received += part
                        self.on_upload(part)
        if not (is_cut or self.is_down):
            target.close()
