"""Checks each posted message against the limits, and masks the lone surrogates that `mcp` would refuse."""

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from contextengine.core.payloads import MAX_MESSAGE_BYTES, as_object, encode
from contextengine.core.protocol import INVALID_REQUEST
from contextengine.downstream.http.surrogates import mask, unmask
from contextengine.downstream.lines import ANSWER, TOO_LARGE, Unreadable, parse, request_id_in

CLIENT_NAME = "contextengine.client"
"""The key, in the ASGI scope, of the name that an `initialize` gives."""

_EVENT = b"event: message\r\ndata: "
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
            scope[CLIENT_NAME] = _client_name(parse(body))
        except ClientDisconnect:
            return None
        except Unreadable as problem:
            error = {"code": problem.code, "message": f"Refused {problem}."}
            refusal = encode({"jsonrpc": "2.0", "id": request_id_in(body), "error": error})
            return await Response(refusal, status_of(problem), media_type="application/json")(scope, receive, send)
        unread = [{"type": "http.request", "body": mask(bytes(body))}]
        del body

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


def _client_name(message: object) -> str:
    return str(as_object(as_object(as_object(message).get("params")).get("clientInfo")).get("name", ""))[:100]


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
            if len(body) > _LARGE_EVENT and body.startswith(_EVENT) and ANSWER.match(body, len(_EVENT)):
                headers["content-type"] = "application/json"
                message = {"type": "http.response.body", "body": body[len(_EVENT) :]}
            if not message.get("more_body"):
                headers["content-length"] = str(len(message.get("body", b"")))
            await self._send(start)
        if not self._ended:
            self._ended = "body" in message and not message.get("more_body")
            await self._send(message)
