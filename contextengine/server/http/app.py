"""Serves many clients: streamable HTTP at `/mcp`, legacy SSE at `/sse`, the SDK under `/v1`, and `/health`."""

import asyncio
import gc
import logging
import signal
import socket
import time
from contextlib import AsyncExitStack
from functools import partial

import uvicorn
from mcp.server.sse import SseServerTransport
from sse_starlette.sse import AppStatus
from starlette.applications import Starlette
from starlette.routing import Mount, Route
from starlette.types import Receive, Scope, Send

from contextengine.config.model import Config
from contextengine.core.background import Background
from contextengine.core.errors import ConfigError
from contextengine.core.payloads import MAX_MESSAGE_BYTES
from contextengine.server.auth.authority import Authority
from contextengine.server.auth.tokens import adopt_token_file, open_tokens
from contextengine.server.front import Front
from contextengine.server.http.address import Address, guarded, health
from contextengine.server.http.api import api_routes
from contextengine.server.http.auth_gate import METADATA_PATHS, AuthGate, metadata_routes
from contextengine.server.http.bodies import CheckedBodies
from contextengine.server.http.bridge import bridged
from contextengine.server.http.sessions import Sessions
from contextengine.server.http.unfinished import limited_protocol
from contextengine.store.tokens import TokenStore

log = logging.getLogger(__name__)

_PUBLIC = ("/health", *METADATA_PATHS)
_POLL_SECONDS = 0.1
_LAST_RESORT_SECONDS = 3


async def serve_http(config: Config, address: Address) -> None:
    """Runs until a signal comes, and then until the calls in flight are answered."""
    if not address.is_loopback:
        await _refuse_if_open(config, address)
    front, settings = Front(config), config.settings
    async with AsyncExitStack() as lifetimes:
        listener = lifetimes.enter_context(address.listen())
        stopped = asyncio.Event()
        # Uvicorn raises the signal again when it has stopped, which would end the process before its servers.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: stopped.set())
        lifetimes.push_async_callback(front.close)
        runtime = (await front.start(None)).runtime
        tokens = TokenStore(runtime.database)
        await adopt_token_file(tokens, config)
        authority, background = Authority(settings, tokens), Background()
        for part in (authority, background):
            lifetimes.push_async_callback(part.close)
        await authority.start()
        gate = AuthGate(build_app(front, authority), authority, settings, _PUBLIC)
        background.spawn(gate.watch())
        await runtime.tokenizers.ready()
        # Ended sessions are cyclic garbage. This makes full collections frequent, and cheap by leaving out the modules.
        gc.freeze()
        gc.collect()
        gc.set_threshold(gc.get_threshold()[0], 1, 1)
        if not stopped.is_set():
            log.info("Listening on http://%s:%d/mcp", address.url_host, listener.getsockname()[1])
            await _DrainingServer(gate, front, address).serve([listener])


def build_app(front: Front, authority: Authority) -> Starlette:
    """The routes that stand behind the Gate."""
    server, settings = bridged(front), front.config.settings
    sessions = Sessions(server, settings)
    legacy = SseServerTransport("/messages/", max_request_body_size=MAX_MESSAGE_BYTES)

    async def legacy_stream(scope: Scope, receive: Receive, send: Send) -> None:
        async with legacy.connect_sse(scope, receive, send) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    routes = [
        Route("/mcp", CheckedBodies(sessions)),
        Route("/sse", CheckedBodies(partial(sessions.open, legacy_stream)), methods=["GET"]),
        Mount("/messages", CheckedBodies(legacy.handle_post_message)),
        Route("/health", health),
        *api_routes(front),
        *metadata_routes(authority, settings),
    ]
    return Starlette(routes=routes, lifespan=lambda _: sessions.run())


async def _refuse_if_open(config: Config, address: Address) -> None:
    if config.settings.jwt or config.settings.token_file:
        return
    async with open_tokens(config) as tokens:
        if not await tokens.any():
            raise ConfigError(
                f"Listening on {address.host} with no token would let anyone on the network call every tool. Run "
                "`contextengine token create --workspace WORKSPACE --role ROLE` with the same --config and --data-dir, "
                'or set "token_file" or "jwt", or listen on 127.0.0.1.'
            )


class _DrainingServer(uvicorn.Server):
    """Takes no new connection after a signal, and closes the streams only when every call has its answer."""

    def __init__(self, gate: AuthGate, front: Front, address: Address) -> None:
        settings = front.config.settings
        app = guarded(gate, address, settings)
        super().__init__(uvicorn.Config(app, log_config=None, http=limited_protocol(settings), ws="none"))
        self._gate = gate
        self._front = front
        AppStatus.disable_automatic_graceful_drain()  # type: ignore[no-untyped-call]  # it cuts off answers too

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        seconds = self._front.config.settings.drain_timeout
        self.config.timeout_graceful_shutdown = int(seconds) + _LAST_RESORT_SECONDS
        if self._front.answering:
            log.info("Stopping: waiting up to %g s for %d request(s) in flight", seconds, self._front.answering)
        ending = asyncio.create_task(self._end_requests(time.monotonic() + seconds))
        try:
            await super().shutdown(sockets)
        finally:
            ending.cancel()

    async def _end_requests(self, deadline: float) -> None:
        while time.monotonic() < deadline:
            idle = not self._front.answering
            await asyncio.sleep(_POLL_SECONDS)  # a legacy SSE client's last answer travels on its stream
            if idle and not self._front.answering and self._front.methods:
                self._front.methods.end_subscriptions()
                self._gate.end(streams_only=True)
        if self._front.answering:
            log.warning('Gave up on %d request(s). "drain_timeout" sets the wait.', self._front.answering)
        self._gate.end(streams_only=False)
