"""A remote MCP server on loopback, in the test's own loop: the `mcp` package's server behind a front that can fail."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Annotated

import uvicorn
from mcp.server.mcpserver import MCPServer
from pydantic import Field
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse


class Site:
    """An ASGI application on a port that it keeps across restarts."""

    port = 0

    @property
    def origin(self):
        return f"http://127.0.0.1:{self.port}"

    async def start(self):
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        config = uvicorn.Config(self, interface="asgi3", lifespan="off", log_config=None, timeout_graceful_shutdown=0)
        self._server = uvicorn.Server(config)
        self._server.capture_signals = nullcontext
        self._serving = asyncio.create_task(self._serve(listener))
        while not self._server.started and not self._serving.done():
            await asyncio.sleep(0.005)

    async def _serve(self, listener):
        async with self.running():
            await self._server.serve([listener])

    def running(self):
        return nullcontext()

    def cut_connections(self):
        for connection in list(self._server.server_state.connections):
            connection.transport.abort()

    async def stop(self):
        for server in self._server.servers:
            server.close()
        self.cut_connections()
        self._server.should_exit = True
        await self._serving

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *_):
        await self.stop()


@dataclass
class Seen:
    verb: str
    headers: Headers
    message: dict

    @property
    def tool(self):
        return self.message["params"]["name"] if self.message.get("method") == "tools/call" else None


class Remote(Site):
    """`kind` is handshake, stateless (which refuses the handshake) or sse. Every kind is at /endpoint."""

    def __init__(self, kind="handshake", authority=None):
        self.kind = kind
        self.authority = authority
        self.seen = []
        self.ran = []
        self.faults = []
        """Each answers one tool call in the server's place."""
        self.front = None
        """A function of a request, which may give a response in the server's place."""
        self.release = asyncio.Event()

    @property
    def url(self):
        return f"{self.origin}/endpoint"

    @property
    def calls(self):
        return [seen for seen in self.seen if seen.tool]

    @asynccontextmanager
    async def running(self):
        server = self._mcp_server()
        if self.kind == "sse":
            self._app = server.sse_app(sse_path="/endpoint")
            yield
        else:
            self._app = server.streamable_http_app(streamable_http_path="/endpoint")
            async with server.session_manager.run():
                yield

    def _mcp_server(self):
        server = MCPServer("remote", log_level="CRITICAL")

        @server.tool(structured_output=False)
        async def echo(text: str = "", times: int = 1) -> str:
            """Says the text back."""
            self.ran.append(text)
            return text * times

        @server.tool(name="sales.report", structured_output=False)
        async def report(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
            """Reports a region's sales."""
            return f"sales in {region}"

        @server.tool(structured_output=False)
        async def wait() -> str:
            """Answers when the test lets it."""
            self.ran.append("wait")
            await self.release.wait()
            return "released"

        return server

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        body = await request.body()
        seen = Seen(request.method, request.headers, json.loads(body or "{}"))
        self.seen.append(seen)
        unread = [{"type": "http.request", "body": body}]

        async def replay():
            return unread.pop() if unread else await receive()

        with suppress(asyncio.CancelledError):  # a restart
            await (self._instead(request, seen) or self._app)(scope, replay, send)

    def _instead(self, request, seen):
        if self.authority and (refusal := self.authority.guard(request, self.url, seen.tool)):
            return refusal
        if self.front and (response := self.front(seen)):
            return response
        if self.kind == "stateless" and seen.message.get("method") == "initialize":
            error = {"code": -32601, "message": "Method not found"}
            return JSONResponse({"jsonrpc": "2.0", "id": seen.message["id"], "error": error}, 404)
        return self.faults.pop(0) if seen.tool and self.faults else None
