"""Flower's Fleet routes behind our own checks: the only thing that listens on the sites' port."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import suppress

from fastapi import Depends, FastAPI, HTTPException, Request
from flwr.proto.fleet_pb2 import ActivateNodeRequest, PullMessagesRequest, PushMessagesRequest
from flwr.supercore.error import http_error_translator
from flwr.supercore.protobuf.translation import ProtobufTranslationMiddleware
from flwr.superlink.routers.fleet.node_auth import NodeAuthMiddleware
from flwr.superlink.routers.fleet.router import router
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware

from ldct_protocol.flower.fleet_grid import FleetGrid
from ldct_protocol.flower.fleet_middleware import NOT_ASKED, Gate

LONG_POLL_S = 20.0


class FleetEndpoint:
    """`app` is the ASGI application. Its owner adds the route at `ENROL_PATH`."""

    def __init__(self, grid: FleetGrid) -> None:
        logging.getLogger("flwr").setLevel(logging.WARNING)
        self._grid = grid
        self._polls: set[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = set()
        self._closing = False
        grid.on_instruction = self._wake_polls
        self.app = FastAPI(
            openapi_url=None,
            middleware=[
                Middleware(Gate, grid=grid),
                Middleware(BaseHTTPMiddleware, dispatch=http_error_translator),
                Middleware(ProtobufTranslationMiddleware),
                Middleware(NodeAuthMiddleware),
            ],
        )
        self.app.state.linkstate_factory = grid.factory
        self.app.include_router(router, dependencies=[Depends(self._around_route)])

    def close(self) -> None:
        """End the long polls, so that the server can stop at once."""
        self._closing = True
        self._wake_polls()

    def _wake_polls(self) -> None:
        for loop, event in tuple(self._polls):
            loop.call_soon_threadsafe(event.set)

    async def _around_route(self, request: Request) -> AsyncIterator[None]:
        """Runs once Flower has proved that the caller holds the key of the node that it names."""
        call, grid = request.state.protobuf_request, self._grid
        if isinstance(call, ActivateNodeRequest):
            # A restarted site takes over from its old session, which Flower would refuse.
            node_id = grid.state.get_node_id_by_public_key(call.public_key)
            if node_id is None:
                raise HTTPException(401, "This key is not enrolled.")
            grid.state.deactivate_node(node_id)
        elif isinstance(call, PullMessagesRequest):
            await self._hold(call.node.node_id)
        elif isinstance(call, PushMessagesRequest):
            instruction = grid.open_instruction(call.node.node_id)
            if instruction is None or not _answers(call, instruction.metadata.message_id):
                raise HTTPException(409, NOT_ASKED)
            grid.mark_answered(instruction)
        yield
        grid.activity.set()

    async def _hold(self, node_id: int) -> None:
        poll = asyncio.get_running_loop(), asyncio.Event()
        self._polls.add(poll)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(LONG_POLL_S):
                    while not self._closing and self._grid.open_instruction(node_id) is None:
                        await poll[1].wait()
                        poll[1].clear()
        finally:
            self._polls.discard(poll)
        if self._closing:
            raise HTTPException(503, "The coordinator is stopping.")
        # A site that polls is idle. If its instruction is still open, it was lost on the way or in a crash.
        if instruction := self._grid.open_instruction(node_id):
            instruction.metadata.delivered_at = ""


def _answers(call: PushMessagesRequest, instruction_id: str) -> bool:
    if len(call.messages_list) != 1 or len(call.message_object_trees) != 1:
        return False
    metadata, tree = call.messages_list[0].metadata, call.message_object_trees[0]
    return (
        metadata.src_node_id == call.node.node_id
        and metadata.reply_to_message_id == instruction_id
        and tree.object_id == metadata.message_id
        and not tree.children
    )
