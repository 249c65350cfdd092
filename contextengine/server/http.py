"""Serves many clients: streamable HTTP at `/mcp`, legacy SSE at `/sse`, and `/health`."""

import logging
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from mcp.server.sse import SseServerTransport
from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route
from starlette.types import Receive, Scope, Send

from contextengine.config.model import Config
from contextengine.core.errors import ConfigError
from contextengine.core.payloads import MAX_MESSAGE_BYTES
from contextengine.core.version import VERSION
from contextengine.server.address import Address
from contextengine.server.bodies import CheckedBodies
from contextengine.server.bridge import bridged
from contextengine.server.front import Front
from contextengine.server.guard import guarded

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 3


async def serve_http(config: Config, address: Address) -> None:
    """Runs until a signal comes."""
    if not address.is_loopback:
        raise ConfigError(
            f"Listening on {address.host} would let anyone on the network call every tool. Listen on 127.0.0.1, "
            'behind a reverse proxy that authenticates, and name its host in "allowed_hosts".'
        )
    front = Front(config)
    with address.listen() as listener:
        app = guarded(_app(front), address, config.settings)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=_DRAIN_SECONDS))
        # Uvicorn raises the signal again when it has stopped, which would end the process before its servers.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, server.handle_exit)
        try:
            methods = await front.start(None)
            await methods.engine.tokenizers.ready()
            log.info("Listening on http://%s:%d/mcp", address.url_host, listener.getsockname()[1])
            await server.serve([listener])
        finally:
            await front.close()


def _app(front: Front) -> Starlette:
    server = bridged(front)
    sessions = StreamableHTTPSessionManager(server, max_request_body_size=MAX_MESSAGE_BYTES)
    legacy = SseServerTransport("/messages/", max_request_body_size=MAX_MESSAGE_BYTES)

    async def legacy_stream(scope: Scope, receive: Receive, send: Send) -> None:
        async with legacy.connect_sse(scope, receive, send) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    async def health(_request: Request) -> JSONResponse:
        return JSONResponse({"status": "ok", "version": VERSION})

    @asynccontextmanager
    async def lifespan(_app: Starlette) -> AsyncIterator[None]:
        async with sessions.run():
            yield

    routes = [
        Route("/mcp", CheckedBodies(StreamableHTTPASGIApp(sessions))),
        Route("/sse", CheckedBodies(legacy_stream), methods=["GET"]),
        Mount("/messages", CheckedBodies(legacy.handle_post_message)),
        Route("/health", health),
    ]
    return Starlette(routes=routes, lifespan=lifespan)
