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
from mcp.shared.message import ClientMessageMetadata, SessionMessage
from mcp.types import CONNECTION_CLOSED, PARSE_ERROR, JSONRPCError, jsonrpc_message_adapter
from pydantic import ValidationError

from contextengine.core.background import Background
from contextengine.core.errors import RpcError
from contextengine.core.payloads import MAX_MESSAGE_BYTES, Json, too_deep
from contextengine.downstream.http.client import Rejected, RemoteClient, network_fault
from contextengine.downstream.http.headers import protocol_headers
from contextengine.downstream.http.surrogates import unmasked
from contextengine.downstream.lines import TOO_DEEP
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
        metadata = ClientMessageMetadata(headers=protocol_headers(endpoint, message))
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
                    endpoint.feed(text.replace("\n", " ").encode() + b"\n")
        endpoint.lost(WireError("closed the connection"))

    def deliver(item: SessionMessage) -> None:
        message = item.message
        if isinstance(message, JSONRPCError) and message.id is not None:
            if cause := getattr(item.metadata, "cause", None):
                return endpoint.peer.fail(message.id, _translate(cause))
            if _raised_by_transport(message):
                return endpoint.peer.fail(message.id, WireError(_problem(message.error.message)))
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


def _problem(said: str) -> str:
    """The package's report of an unusable answer, without its dump of validation errors."""
    if "recursion limit" in said:
        return f"answered with {TOO_DEEP}"
    if said.startswith("Failed to parse"):
        return f"answered with a message that is not valid {'JSON' if 'Invalid JSON' in said else 'JSON-RPC'}"
    return f"gave no usable answer: {said}"[:200]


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
