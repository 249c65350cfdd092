"""Checks each posted message against the limits, and masks the lone surrogates that `mcp` would refuse."""

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from contextengine.core.payloads import MAX_MESSAGE_BYTES, Json, as_object, encode
from contextengine.core.protocol import INVALID_REQUEST
from contextengine.core.revisions import negotiated
from contextengine.downstream.http.surrogates import mask, unmask
from contextengine.downstream.lines import ANSWER, TOO_LARGE, Unreadable, parse, request_id_in
from contextengine.server.http.batches import EVENT, Batch, check_batch

HANDSHAKE = "contextengine.handshake"
"""The key, in the ASGI scope of an `initialize`, of the client's name and revision."""

_LARGE_EVENT = 1_000_000


class CheckedBodies:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "POST":
            return await self._app(scope, receive, _Response(send, streaming=True))
        body = bytearray()
        try:
            await read_body(Request(scope, receive), body)
            message = parse(body)
            if isinstance(message, list):
                check_batch(message, scope)
        except ClientDisconnect:
            return None
        except Unreadable as problem:
            error = {"code": problem.code, "message": f"Refused {problem}."}
            refusal = encode({"jsonrpc": "2.0", "id": request_id_in(body), "error": error})
            return await Response(refusal, status_of(problem), media_type="application/json")(scope, receive, send)
        if isinstance(message, list):
            return await Batch(self._app, scope, _Response(send, streaming=True)).answer(message, receive)
        if as_object(message).get("method") == "initialize":
            scope[HANDSHAKE] = _client_and_version(as_object(message.get("params")))
        unread = [{"type": "http.request", "body": mask(bytes(body))}]
        del body, message

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return await self._app(scope, replay, _Response(send))


async def read_body(request: Request, body: bytearray) -> None:
    """Reads into the caller's buffer, which still holds the start of a body that is refused."""
    announced = int(request.headers.get("content-length", 0))
    async for chunk in request.stream():
        body += chunk
        if max(announced, len(body)) > MAX_MESSAGE_BYTES:
            raise Unreadable(INVALID_REQUEST, TOO_LARGE)


def status_of(problem: Unreadable) -> int:
    return 413 if str(problem) == TOO_LARGE else 400


def _client_and_version(params: Json) -> tuple[str, str]:
    return str(as_object(params.get("clientInfo")).get("name", ""))[:100], negotiated(params.get("protocolVersion"))


class _Response:
    """An ASGI `send` that unmasks surrogates and turns a very large event into a JSON body."""

    def __init__(self, send: Send, *, streaming: bool = False) -> None:
        self._send = send
        self._streaming = streaming
        self._start: Message | None = None
        self._ended = False

    async def __call__(self, message: Message) -> None:
        if message["type"] == "http.response.start" and not self._streaming:
            self._start = message
            return
        if "body" in message:
            message = {**message, "body": unmask(message["body"])}
        if start := self._start:
            self._start, body, headers = None, message.get("body", b""), MutableHeaders(scope=start)
            # Clients cap an event at 1 MiB, but not a JSON body.
            if len(body) > _LARGE_EVENT and body.startswith(EVENT) and ANSWER.match(body, len(EVENT)):
                headers["content-type"] = "application/json"
                message = {"type": "http.response.body", "body": body[len(EVENT) :]}
            if not message.get("more_body"):
                headers["content-length"] = str(len(message.get("body", b"")))
            await self._send(start)
        if not self._ended:
            self._ended = "body" in message and not message.get("more_body")
            await self._send(message)
