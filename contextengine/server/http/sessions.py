"""Streamable HTTP's sessions, made to work behind a load balancer that sends each request anywhere.

A session lives on the replica that opened it. When the tool list does not depend on the session, any other replica can
answer its requests from what the id says. The id grants nothing: scope always comes from the request's own token.
"""

import re
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, NamedTuple

from mcp.server.lowlevel import Server
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from contextengine.config.settings import Settings
from contextengine.core.errors import LimitReached
from contextengine.core.payloads import MAX_MESSAGE_BYTES, digest
from contextengine.core.protocol import INTERNAL_ERROR, INVALID_REQUEST
from contextengine.core.revisions import negotiated
from contextengine.server.http.auth_gate import caller_of
from contextengine.server.http.bodies import HANDSHAKE
from contextengine.server.http.session_limit import SessionLimit

_FOREIGN_SESSION = "contextengine.visitor"
_ID = re.compile(r"(\w+)\.(\w+)\.((?:[0-9A-F]{2}){0,400})\.(\w+)", re.ASCII)


class ForeignSession(NamedTuple):
    """A handshake client whose session is another replica's."""

    id: str
    client: str
    version: str


def foreign_session_of(request: Request) -> ForeignSession | None:
    return request.scope.get(_FOREIGN_SESSION)


def any_replica_can_answer(settings: Settings) -> bool:
    return settings.exposure in ("stable", "all")


class Sessions:
    """The ASGI app at `/mcp`. It puts the replica's name into each session id, and dispatches requests by it."""

    def __init__(self, server: Server[Any], settings: Settings) -> None:
        self._settings = settings
        self._replica = secrets.token_hex(4)
        self._own = StreamableHTTPSessionManager(
            server,
            session_idle_timeout=settings.session_timeout,
            max_sessions=None,
            max_request_body_size=MAX_MESSAGE_BYTES,
        )
        self._limit = SessionLimit(settings, self._own._server_instances)
        self._foreign = StreamableHTTPSessionManager(server, stateless=True, max_request_body_size=MAX_MESSAGE_BYTES)

    @asynccontextmanager
    async def run(self) -> AsyncIterator[None]:
        async with self._own.run(), self._foreign.run():
            yield

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = MutableHeaders(scope=scope)
        given = headers.get(MCP_SESSION_ID_HEADER)
        if given is None and HANDSHAKE in scope:
            return await self.open(self._own.handle_request, scope, receive, send)
        if given is None:
            return await self._own.handle_request(scope, receive, partial(_with_id, send, None))
        parts = _ID.fullmatch(given)
        if parts and given == _sealed(scope, parts[1], parts[2], parts[3]):
            replica, _, revision = parts[2].partition("_")
            if replica == self._replica and (session := self._limit.find(parts[1])):
                headers[MCP_SESSION_ID_HEADER] = session.id
                with self._limit.using(session):
                    return await self._own.handle_request(scope, receive, partial(_with_id, send, given))
            if replica != self._replica and any_replica_can_answer(self._settings):
                client = bytes.fromhex(parts[3]).decode(errors="replace")
                scope[_FOREIGN_SESSION] = ForeignSession(parts[4], client, negotiated(revision.replace("_", "-")))
                return await self._foreign.handle_request(scope, receive, send)
        return await _refusal(404, INVALID_REQUEST, "Session not found")(scope, receive, send)

    async def open(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        """Gives `app` a request that opens a session, if there is room for one."""
        try:
            session = await self._limit.admit(caller_of(Request(scope)).id)
        except LimitReached as limit:
            refusal = _refusal(503, INTERNAL_ERROR, str(limit))
            refusal.headers["Retry-After"] = str(limit.retry_after)
            return await refusal(scope, receive, send)

        async def with_public_id(message: Message) -> None:
            public = None
            if "headers" in message and (own := Headers(scope=message).get(MCP_SESSION_ID_HEADER)):
                self._limit.name(session, own)
                client, version = scope[HANDSHAKE]
                origin = f"{self._replica}_{version.replace('-', '_')}"
                public = _sealed(scope, own, origin, client.encode(errors="replace").hex().upper())
            await _with_id(send, public, message)

        with self._limit.using(session):
            return await app(scope, receive, with_public_id)


def _sealed(scope: Scope, session: str, origin: str, client: str) -> str:
    """A session's public id. `origin` is its replica and its revision."""
    return f"{session}.{origin}.{client}.{digest([session, origin, client, caller_of(Request(scope)).id])[:16]}"


async def _with_id(send: Send, public: str | None, message: Message) -> None:
    """Sends the message with the public id, or with none, in place of the package's own."""
    if "headers" in message and MCP_SESSION_ID_HEADER in (headers := MutableHeaders(scope=message)):
        del headers[MCP_SESSION_ID_HEADER]
        if public:
            headers[MCP_SESSION_ID_HEADER] = public
    await send(message)


def _refusal(status: int, code: int, message: str) -> JSONResponse:
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": message}}, status)
