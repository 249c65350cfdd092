"""Streamable HTTP's sessions, made to work behind a load balancer that sends each request anywhere.

A session lives on the replica that opened it. When the tool list does not depend on the session, any other replica can
answer its requests from what the id says. The id grants nothing: scope always comes from the request's own token.
"""

import base64
import re
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from mcp.server.lowlevel import Server
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Message, Receive, Scope, Send

from contextengine.config.settings import Settings
from contextengine.core.payloads import MAX_MESSAGE_BYTES, digest
from contextengine.core.protocol import INVALID_REQUEST
from contextengine.server.http.auth_gate import caller_of
from contextengine.server.http.bodies import CLIENT_NAME

_FOREIGN_SESSION = "contextengine.visitor"
_ID = re.compile(r"(\w+)\.(\w+)\.((?:[0-9A-F]{2}){0,400})\.(\w+)", re.ASCII)


class ForeignSession(NamedTuple):
    """A handshake client whose session is another replica's."""

    id: str
    client: str


def foreign_session_of(request: Request) -> ForeignSession | None:
    return request.scope.get(_FOREIGN_SESSION)


def any_replica_can_answer(settings: Settings) -> bool:
    return settings.exposure in ("stable", "all")


class Sessions:
    """The ASGI app at `/mcp`. It puts the replica's name into each session id, and dispatches requests by it."""

    def __init__(self, server: Server[Any], settings: Settings) -> None:
        self._settings = settings
        self._replica = secrets.token_hex(4)
        self._own = StreamableHTTPSessionManager(server, max_request_body_size=MAX_MESSAGE_BYTES)
        self._foreign = StreamableHTTPSessionManager(server, stateless=True, max_request_body_size=MAX_MESSAGE_BYTES)

    @asynccontextmanager
    async def run(self) -> AsyncIterator[None]:
        async with self._own.run(), self._foreign.run():
            yield

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, caller = MutableHeaders(scope=scope), caller_of(Request(scope))
        given = headers.get(MCP_SESSION_ID_HEADER)

        def sealed(session: str, replica: str, client: str) -> str:
            return f"{session}.{replica}.{client}.{digest([session, replica, client, caller.id])[:16]}"

        async def with_public_id(message: Message) -> None:
            sent = MutableHeaders(scope=message) if "headers" in message else MutableHeaders()
            if session := sent.get(MCP_SESSION_ID_HEADER):
                client = base64.b16encode(scope.get(CLIENT_NAME, "").encode(errors="replace")).decode()
                sent[MCP_SESSION_ID_HEADER] = given or sealed(session, self._replica, client)
            await send(message)

        if given is None:
            return await self._own.handle_request(scope, receive, with_public_id)
        parts = _ID.fullmatch(given)
        if parts and given == sealed(parts[1], parts[2], parts[3]):
            if parts[2] == self._replica:
                headers[MCP_SESSION_ID_HEADER] = parts[1]
                return await self._own.handle_request(scope, receive, with_public_id)
            if any_replica_can_answer(self._settings):
                scope[_FOREIGN_SESSION] = ForeignSession(parts[4], bytes.fromhex(parts[3]).decode(errors="replace"))
                return await self._foreign.handle_request(scope, receive, send)
        error = {"code": INVALID_REQUEST, "message": "Session not found"}
        return await JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, 404)(scope, receive, send)
