"""Puts the Front behind the `mcp` package's server, whose HTTP transports carry it.

The package's handlers would drop unknown fields and content types, so requests are taken from its middleware. That
needs two private attributes of its session, which are used here and nowhere else.
"""

import asyncio
from collections import deque
from typing import Any

from mcp import MCPError
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.shared.dispatcher import Outbound
from starlette.requests import Request as HttpRequest

from contextengine.config.database import POSTGRESQL
from contextengine.core.context import Connection
from contextengine.core.errors import RpcError
from contextengine.core.jsonrpc import as_rpc_error
from contextengine.core.payloads import Json, digest
from contextengine.core.protocol import IDENTITY, STATELESS_VERSION
from contextengine.downstream.http.surrogates import masked, unmasked
from contextengine.server.front import Front
from contextengine.server.http.auth_gate import caller_of, current_caller
from contextengine.server.http.sessions import any_replica_can_answer, foreign_session_of
from contextengine.server.request import Request

_MAX_UNSENT = 10_000  # for a client that has stopped reading


class _Outbox:
    """A Channel over one of the package's outbound streams."""

    def __init__(self, outbound: Outbound) -> None:
        self._outbound = outbound
        self._unsent: deque[tuple[str, Json]] = deque(maxlen=_MAX_UNSENT)
        self._sending: asyncio.Task[None] | None = None

    def notify(self, method: str, params: Json) -> None:
        self._unsent.append((method, masked(params)))
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send())

    async def request(self, method: str, params: Json) -> Json:
        await self.flush()
        try:
            answer: Json = unmasked(await self._outbound.send_raw_request(method, masked(params)))
        except MCPError as error:
            raise RpcError(error.code, *unmasked([error.message, error.data])) from None
        return answer

    async def flush(self) -> None:
        if self._sending:
            await asyncio.wait([self._sending])

    async def _send(self) -> None:
        while self._unsent:
            await self._outbound.notify(*self._unsent.popleft())


def bridged(front: Front) -> Server[Any]:
    settings = front.config.settings

    def connection_of(context: ServerRequestContext[Any, Any], params: Json, http: HttpRequest) -> Connection:
        theirs = context.session._connection
        if context.protocol_version == STATELESS_VERSION:
            connection = Connection(anonymous=True)
            front.identify(connection, "", params)
            # The nearest thing to a connection that this era has, for servers that each client needs its own of.
            connection.id = digest([repr(caller_of(http).scope), caller_of(http).id, connection.client])[:16]
            return connection
        if foreign := foreign_session_of(http):
            return Connection(foreign.id, foreign.client, anonymous=True, version=foreign.version)
        if __name__ not in theirs.state:
            connection = theirs.state[__name__] = Connection(channel=_Outbox(theirs.outbound))
            theirs.exit_stack.callback(front.disconnect, connection)
        known: Connection = theirs.state[__name__]
        if context.method == "initialize":
            front.identify(known, context.method, params)
            if any_replica_can_answer(settings) and (settings.database or "").startswith(POSTGRESQL):
                known.capabilities = {}  # its answer to a server's question could land on another replica
        return known

    async def relay(context: ServerRequestContext[Any, Any], _call_next: object) -> Json | None:
        params = unmasked(dict(context.params or {}))
        assert isinstance(context.request, HttpRequest)
        scope, connection = caller_of(context.request).scope, connection_of(context, params, context.request)
        if context.request_id is None:
            front.notified(connection, context.method)
            return None
        outbox = _Outbox(context.session._request_outbound)
        try:
            result = await front.answer(Request(context.request_id, context.method, params, scope, connection, outbox))
        except Exception as error:  # noqa: BLE001 - every request gets an answer
            failure = as_rpc_error(error)
            await outbox.flush()
            raise MCPError(failure.code, *masked([failure.message, failure.data])) from None
        await outbox.flush()
        return dict(masked(result))

    def input_schema(name: str) -> Json | None:
        found = front.methods and front.methods.runtime.catalog.of(current_caller.get().scope).inventory.find(name)
        return found[0].schema if found else None

    server: Server[Any] = Server(IDENTITY["name"], version=IDENTITY["version"], get_tool_input_schema=input_schema)
    server.middleware = [relay]  # type: ignore[list-item]
    return server
