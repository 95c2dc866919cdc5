"""Refuses a request by its route, its rate and its size, before a byte of its body is read."""

import asyncio
import base64
from collections.abc import Mapping

from fastapi.responses import JSONResponse
from flwr.common.constant import TIMESTAMP_HEADER
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, FLEET_HTTP_SIGNATURE_HEADER
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ldct_core.rate_limiter import RateLimit
from ldct_protocol.flower.fleet_grid import FleetGrid
from ldct_protocol.flower.serialisation import room_for_reply
from ldct_protocol.schemas.invitation import ENROL_PATH
from ldct_protocol.security.keys import is_signed

SMALL_BODY_BYTES = 16384
NOT_ASKED = "This reply answers no open instruction."
SITE_RATE = 300, 1000
STRANGER_RATE = 10, 200
"""Requests a second, and in a burst: for each site, and for each address that has no enrolled key."""

_PUSH_PATH = "/v1/fleet/push-messages"
_SERVED_PATHS = {
    ENROL_PATH,
    _PUSH_PATH,
    "/v1/fleet/pull-messages",
    "/v1/fleet/activate-node",
    "/v1/fleet/deactivate-node",
    "/v1/fleet/send-node-heartbeat",
}
_STALLED_BODY_S = 60.0


class Gate:
    def __init__(self, app: ASGIApp, grid: FleetGrid) -> None:
        self._app, self._grid = app, grid
        self._sites, self._strangers = RateLimit(*SITE_RATE), RateLimit(*STRANGER_RATE)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_in_time() -> Message:
            try:
                return await asyncio.wait_for(receive(), _STALLED_BODY_S)
            except TimeoutError:
                return {"type": "http.disconnect"}

        if scope["type"] != "http":
            return
        if refusal := self._refusal(scope):
            status, detail = refusal
            await JSONResponse({"detail": detail}, status, {"connection": "close"})(scope, receive, send)
        else:
            await self._app(scope, receive_in_time, send)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers, path = Headers(scope=scope), scope["path"]
        if scope["method"] != "POST" or path not in _SERVED_PATHS:
            return 404, "Not found."
        node_id, address = self._signer(headers), (scope["client"] or [None])[0]
        if not (self._strangers.allows(address) if node_id is None else self._sites.allows(node_id)):
            return 429, "Too many requests."
        length = headers.get("content-length", "")
        if not length.isdecimal() or "transfer-encoding" in headers:
            return 411, "Give a Content-Length."
        limit = SMALL_BODY_BYTES
        if path == _PUSH_PATH and int(length) > limit:
            if (instruction := self._grid.open_instruction(node_id)) is None:
                return 409, NOT_ASKED
            limit += room_for_reply(instruction)
        return (413, f"The limit for this request is {limit} bytes.") if int(length) > limit else None

    def _signer(self, headers: Mapping[str, str]) -> int | None:
        """Flower checks the signature only after it has parsed the body, and sites know each other's public keys."""
        try:
            key, signature = (
                base64.b64decode(headers.get(name, ""))
                for name in (FLEET_HTTP_PUBLIC_KEY_HEADER, FLEET_HTTP_SIGNATURE_HEADER)
            )
        except ValueError:
            return None
        node_id = self._grid.state.get_node_id_by_public_key(key)
        signed = headers.get(TIMESTAMP_HEADER, "").encode()
        return node_id if node_id and is_signed(key.decode(), signed, signature.hex()) else None
