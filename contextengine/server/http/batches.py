"""Takes a posted JSON-RPC batch, which the `mcp` package refuses, as one request for each of its messages."""

import asyncio
from dataclasses import dataclass
from typing import Any

import anyio
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from contextengine.core.payloads import as_object, encode
from contextengine.core.protocol import INVALID_REQUEST
from contextengine.core.revisions import NO_BATCHES
from contextengine.downstream.http.surrogates import mask
from contextengine.downstream.lines import Unreadable

EVENT = b"event: message\r\ndata: "

_MAX_MESSAGES = 100


def check_batch(batch: list[Any], scope: Scope) -> None:
    if Headers(scope=scope).get("mcp-protocol-version", "") >= NO_BATCHES:
        raise Unreadable(INVALID_REQUEST, f"a batch: from MCP {NO_BATCHES} on, each message is posted alone")
    if not 0 < len(batch) <= _MAX_MESSAGES:
        raise Unreadable(INVALID_REQUEST, f"a batch of {len(batch)} messages: it may hold 1 to {_MAX_MESSAGES}")
    requests = [message for message in map(as_object, batch) if "method" in message and "id" in message]
    if any(request["method"] == "initialize" for request in requests):
        raise Unreadable(INVALID_REQUEST, "a batch that holds `initialize`, which has to be posted alone")
    if len({str(request["id"]) for request in requests}) < len(requests):
        raise Unreadable(INVALID_REQUEST, "a batch in which two requests have the same id")


@dataclass
class _Reply:
    """A response that is no event stream: an acceptance or a refusal."""

    start: Message
    body: bytes = b""


class Batch:
    """One batch's response. The messages' event streams are merged, so questions and progress still get through."""

    def __init__(self, app: ASGIApp, scope: Scope, send: Send) -> None:
        self._app = app
        self._scope = scope
        self._send = send
        self._streaming = False
        self._replies: list[_Reply] = []
        self._client_left = asyncio.Event()

    async def answer(self, batch: list[Any], receive: Receive) -> None:
        async with anyio.create_task_group() as watching:
            watching.start_soon(self._watch, receive)
            async with anyio.create_task_group() as posts:
                for message in batch:
                    posts.start_soon(self._post, mask(encode(message)))
            watching.cancel_scope.cancel()
        refusals = [reply for reply in self._replies if reply.start["status"] >= 400]
        if self._streaming:
            events = b"".join(EVENT + refusal.body + b"\r\n\r\n" for refusal in refusals)
            await self._send({"type": "http.response.body", "body": events})
        elif refusals:
            await self._send(refusals[0].start)
            await self._send({"type": "http.response.body", "body": refusals[0].body})
        else:
            await Response(status_code=202)(self._scope, receive, self._send)

    async def _watch(self, receive: Receive) -> None:
        await receive()
        self._client_left.set()

    async def _post(self, body: bytes) -> None:
        unread = [{"type": "http.request", "body": body}]
        reply: _Reply | None = None

        async def receive() -> Message:
            if unread:
                return unread.pop()
            await self._client_left.wait()
            return {"type": "http.disconnect"}

        async def send(message: Message) -> None:
            nonlocal reply
            if message["type"] == "http.response.body":
                if reply:
                    reply.body += message.get("body", b"")
                else:
                    await self._send({**message, "more_body": True})
            elif not Headers(scope=message).get("content-type", "").startswith("text/event-stream"):
                reply = _Reply(message)
                self._replies.append(reply)
            elif not self._streaming:
                self._streaming = True
                await self._send(message)

        headers = [header for header in self._scope["headers"] if header[0] != b"content-length"]
        await self._app({**self._scope, "headers": headers}, receive, send)
