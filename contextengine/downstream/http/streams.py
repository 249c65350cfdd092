"""Carries a session over a transport of the `mcp` package, which speaks in pairs of streams."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from mcp.shared.message import ClientMessageMetadata, SessionMessage
from mcp.types import CONNECTION_CLOSED, PARSE_ERROR, JSONRPCError, jsonrpc_message_adapter
from pydantic import ValidationError

from contextengine.core.background import Background
from contextengine.core.payloads import Json, too_deep
from contextengine.downstream.http.surrogates import unmasked
from contextengine.downstream.lines import TOO_DEEP, LineReader
from contextengine.downstream.wire import Endpoint, Send, WireError

_STREAM_ENDED = (anyio.ClosedResourceError, anyio.BrokenResourceError)


@asynccontextmanager
async def pumped(
    streams: tuple[Any, Any],
    endpoint: Endpoint,
    *,
    ending: str,
    headers_for: Callable[[Json], dict[str, str]] = lambda message: {},
    translate: Callable[[Exception], WireError] = lambda error: WireError(f"failed: {error}"),
) -> AsyncIterator[Send]:
    """The sender's context variables ride along, so that a question on a call's own stream is known to be its."""
    incoming, outgoing = streams
    queue: asyncio.Queue[tuple[SessionMessage, contextvars.Context]] = asyncio.Queue()

    def send(message: Json) -> None:
        metadata = ClientMessageMetadata(headers=headers_for(message))
        typed = jsonrpc_message_adapter.validate_python(message)
        queue.put_nowait((SessionMessage(typed, metadata), contextvars.copy_context()))

    async def write() -> None:
        with suppress(*_STREAM_ENDED):
            while True:
                message, context = await queue.get()
                await asyncio.create_task(outgoing.send(message), context=context)
        endpoint.lost(WireError(ending))

    async def read() -> None:
        with suppress(*_STREAM_ENDED):
            async for item in incoming:
                if isinstance(item, SessionMessage):
                    context = getattr(incoming, "last_context", None) or contextvars.Context()
                    context.copy().run(deliver, item)
                elif isinstance(item, ValidationError) and isinstance(text := item.errors()[0]["input"], str):
                    # Legacy SSE does not say whose answer it could not parse, and that call would wait in vain.
                    LineReader(endpoint.peer, answers_junk=False).feed(text.replace("\n", " ").encode() + b"\n")
        endpoint.lost(WireError(ending))

    def deliver(item: SessionMessage) -> None:
        message = item.message
        if isinstance(message, JSONRPCError) and message.id is not None:
            if cause := getattr(item.metadata, "cause", None):
                return endpoint.peer.fail(message.id, translate(cause))
            if _raised_by_transport(message):
                said = message.error.message
                problem = f"answered with {TOO_DEEP}" if "recursion limit" in said else f"gave no usable answer: {said}"
                return endpoint.peer.fail(message.id, WireError(problem[:200]))
        fields = {
            **message.__dict__,
            **({"error": message.error.__dict__} if isinstance(message, JSONRPCError) else {}),
        }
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
    error = message.error
    return error.code in (CONNECTION_CLOSED, PARSE_ERROR) and error.message.startswith(
        ("SSE stream", "Failed to parse")
    )
