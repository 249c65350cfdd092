"""A remote server over the `mcp` package's streamable HTTP or legacy SSE transport."""

import asyncio
import contextvars
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared import inbound
from mcp.shared.message import ClientMessageMetadata, SessionMessage
from mcp.types import CONNECTION_CLOSED, PARSE_ERROR, JSONRPCError, jsonrpc_message_adapter
from pydantic import ValidationError

from contextengine.core.background import Background
from contextengine.core.errors import RpcError
from contextengine.core.payloads import MAX_MESSAGE_BYTES, Json, as_object, too_deep
from contextengine.core.protocol import VERSION_KEY
from contextengine.downstream.http.client import Rejected, RemoteClient, network_fault
from contextengine.downstream.http.surrogates import unmasked
from contextengine.downstream.lines import TOO_DEEP, LineReader
from contextengine.downstream.wire import Endpoint, Send, WireError

_STREAM_ENDED = (anyio.ClosedResourceError, anyio.BrokenResourceError)


@asynccontextmanager
async def _pumped(streams: tuple[Any, Any], endpoint: Endpoint) -> AsyncIterator[Send]:
    """Copies messages between the package's streams and the endpoint.

    Each keeps its sender's context variables, so that a question on a call's own stream can be traced to that call.
    """
    incoming, outgoing = streams
    queue: asyncio.Queue[tuple[SessionMessage, contextvars.Context]] = asyncio.Queue()

    def send(message: Json) -> None:
        metadata = ClientMessageMetadata(headers=_protocol_headers(endpoint, message))
        typed = jsonrpc_message_adapter.validate_python(message)
        queue.put_nowait((SessionMessage(typed, metadata), contextvars.copy_context()))

    async def write() -> None:
        with suppress(*_STREAM_ENDED):
            while True:
                message, context = await queue.get()
                await asyncio.create_task(outgoing.send(message), context=context)
        endpoint.lost(WireError("closed the connection"))

    async def read() -> None:
        with suppress(*_STREAM_ENDED):
            async for item in incoming:
                if isinstance(item, SessionMessage):
                    context = getattr(incoming, "last_context", None) or contextvars.Context()
                    context.copy().run(deliver, item)
                elif isinstance(item, ValidationError) and isinstance(text := item.errors()[0]["input"], str):
                    # Legacy SSE does not say whose answer it could not parse, and that call would wait in vain.
                    LineReader(endpoint.peer, answers_junk=False).feed(text.replace("\n", " ").encode() + b"\n")
        endpoint.lost(WireError("closed the connection"))

    def deliver(item: SessionMessage) -> None:
        message = item.message
        if isinstance(message, JSONRPCError) and message.id is not None:
            if cause := getattr(item.metadata, "cause", None):
                return endpoint.peer.fail(message.id, _translate(cause))
            if _raised_by_transport(message):
                said = message.error.message
                problem = f"answered with {TOO_DEEP}" if "recursion limit" in said else f"gave no usable answer: {said}"
                return endpoint.peer.fail(message.id, WireError(problem[:200]))
        fields = dict(vars(message))
        if isinstance(message, JSONRPCError):
            fields["error"] = vars(message.error)
        if "result" in fields and too_deep(fields):
            return endpoint.peer.fail(fields["id"], WireError(f"answered with {TOO_DEEP}"))
        return endpoint.peer.receive(unmasked(fields))

    pumps = Background()
    pumps.spawn(write())
    pumps.spawn(read())
    try:
        yield send
    finally:
        await pumps.close()


def _raised_by_transport(message: JSONRPCError) -> bool:
    """The package reports a broken stream as an error from the server, under codes that servers use too."""
    code, text = message.error.code, message.error.message
    return code in (CONNECTION_CLOSED, PARSE_ERROR) and text.startswith(("SSE stream", "Failed to parse"))


@asynccontextmanager
async def open_remote(endpoint: Endpoint, *, sse: bool) -> AsyncIterator[Send]:
    url = endpoint.entry.url
    assert url
    # Reading the certificate store takes long enough to stall other servers' calls.
    client = await asyncio.to_thread(RemoteClient, endpoint, sse=sse)
    try:
        async with AsyncExitStack() as stack:
            if sse:
                transport = sse_client(
                    url,
                    httpx_client_factory=lambda headers=None, timeout=None, auth=None: client,
                    max_sse_event_size=MAX_MESSAGE_BYTES,
                )
            else:
                await stack.enter_async_context(client)
                transport = streamable_http_client(
                    url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
                )
            streams = await stack.enter_async_context(transport)
            yield await stack.enter_async_context(_pumped(streams, endpoint))
    except Exception as error:  # noqa: BLE001 - whatever the transport raises is this server's fault
        cause = error
        while isinstance(cause, ExceptionGroup):
            cause = cause.exceptions[0]
        raise (cause if isinstance(cause, (RpcError, TimeoutError)) else _translate(cause)) from None


def _translate(error: Exception) -> WireError:
    match error:
        case WireError():
            return error
        case Rejected():
            return error.reason
        case httpx2.RequestError():
            return network_fault(error)
    return WireError(f"did not keep to the protocol ({type(error).__name__}); check its URL")


def _protocol_headers(endpoint: Endpoint, message: Json) -> dict[str, str]:
    params = as_object(message.get("params"))
    version = as_object(params.get("_meta")).get(VERSION_KEY)
    if version is None:
        return {inbound.MCP_PROTOCOL_VERSION_HEADER: endpoint.version} if endpoint.version else {}
    method = message["method"]
    headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: version, inbound.MCP_METHOD_HEADER: method}
    key = "taskId" if method.startswith("tasks/") else inbound.NAME_BEARING_METHODS.get(method)
    if key:
        headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(params[key])
    if method == "tools/call":
        mirrored = inbound.x_mcp_header_map(endpoint.tool_schema(params["name"]))
        headers |= inbound.mcp_param_headers(mirrored, as_object(params.get("arguments")))
    return headers
