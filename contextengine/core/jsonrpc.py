"""One end of a JSON-RPC conversation, on plain dicts and with no I/O of its own.

The `mcp` package's dispatcher builds models and streams for every message, and takes about a second to import.
A relay pays that twice a call, so pipes use this instead; HTTP transports and OAuth are the package's.
"""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from contextengine.core.errors import ContextEngineError, RpcError
from contextengine.core.payloads import Json, as_object
from contextengine.core.protocol import INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST
from contextengine.core.redaction import redact

log = logging.getLogger(__name__)

RequestId = int | str
Send = Callable[[Json], object]
RequestHandler = Callable[[RequestId, str, Json], Awaitable[Json]]
NotificationHandler = Callable[[str, Json], None]

_OPENING_METHODS = ("initialize", "server/discover")  # the protocol forbids cancelling these


class Peer:
    """One end of a JSON-RPC connection. It matches answers to requests, whatever the transport."""

    def __init__(
        self,
        send: Send,
        on_request: RequestHandler,
        on_notification: NotificationHandler,
        send_batch: Callable[[list[Json]], object] | None = None,
    ) -> None:
        """Without `send_batch`, the requests of a batch are answered one by one."""
        self._send = send
        self._send_batch = send_batch
        self._on_request = on_request
        self._on_notification = on_notification
        self._ids = itertools.count(1)
        self._waiting: dict[RequestId, asyncio.Future[Json]] = {}
        self._handling: dict[RequestId, asyncio.Task[None]] = {}
        self._closed: Exception | None = None

    async def request(self, method: str, params: Json) -> Json:
        """Cancelling the waiting task tells the other end to stop too."""
        if self._closed:
            raise self._closed
        request_id = next(self._ids)
        answer: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._waiting[request_id] = answer
        try:
            self._send({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
            return await answer
        except asyncio.CancelledError:
            if method not in _OPENING_METHODS:
                self.notify("notifications/cancelled", {"requestId": request_id})
            raise
        finally:
            del self._waiting[request_id]

    def notify(self, method: str, params: Json) -> None:
        if not self._closed:
            self._send({"jsonrpc": "2.0", "method": method, **({"params": params} if params else {})})

    def receive(self, message: Any, reply: Send | None = None) -> None:
        if isinstance(message, list):  # 2025-03-26 allowed batches
            self._receive_batch(message)
            return
        message = as_object(message)
        method, request_id, params = message.get("method"), message.get("id"), message.get("params") or {}
        if not isinstance(request_id, (int, str)):
            if isinstance(method, str):
                self._notified(method, as_object(params))
        elif "result" in message or "error" in message:
            self._answered(request_id, message)
        elif not isinstance(method, str):
            if "jsonrpc" in message:  # otherwise it is a server's log line with an `id`
                self.refuse(request_id, RpcError(INVALID_REQUEST, "A request needs a method."), reply)
        elif not isinstance(params, dict):
            self.refuse(request_id, RpcError(INVALID_PARAMS, "`params` must be an object."), reply)
        elif not self._closed:
            self._handling[request_id] = asyncio.create_task(self._handle(request_id, method, params, reply))

    def refuse(self, request_id: RequestId | None, error: RpcError, reply: Send | None = None) -> None:
        """Answers the other end's request with an error."""
        body = {"code": error.code, "message": error.message, **({} if error.data is None else {"data": error.data})}
        (reply or self._send)({"jsonrpc": "2.0", "id": request_id, "error": body})

    def fail(self, request_id: RequestId | None, error: Exception) -> None:
        """Ends our own request with an error; every one of them, if it is not known which was meant."""
        for waiting_id, answer in self._waiting.items():
            if not answer.done() and (request_id is None or str(request_id) == str(waiting_id)):
                answer.set_exception(error)

    @property
    def busy(self) -> bool:
        return bool(self._handling)

    async def finish(self, seconds: float | None) -> None:
        """Gives the requests being handled some time to answer."""
        if self._handling:
            await asyncio.wait(self._handling.values(), timeout=seconds)

    def close(self, reason: Exception) -> None:
        self._closed = self._closed or reason
        self.fail(None, reason)
        for task in self._handling.values():
            task.cancel()

    def _receive_batch(self, batch: list[Any]) -> None:
        answers: list[Json] = []
        earlier = set(self._handling.values())
        for message in batch:
            self.receive(as_object(message), answers.append if self._send_batch else None)

        def send_answers(_: object) -> None:
            if answers and self._send_batch:
                self._send_batch(answers)

        asyncio.gather(*set(self._handling.values()) - earlier, return_exceptions=True).add_done_callback(send_answers)

    def _answered(self, request_id: RequestId, message: Json) -> None:
        answer = self._waiting.get(our_id(request_id))
        if answer is None or answer.done():
            return
        if isinstance(message.get("result"), dict):
            answer.set_result(message["result"])
            return
        error = as_object(message.get("error"))
        code = error["code"] if isinstance(error.get("code"), int) else INTERNAL_ERROR
        answer.set_exception(RpcError(code, str(error.get("message", "The answer was malformed.")), error.get("data")))

    def _notified(self, method: str, params: Json) -> None:
        if method == "notifications/cancelled":
            request_id = params.get("requestId")
            if isinstance(request_id, (int, str)) and (task := self._handling.pop(request_id, None)):
                task.cancel()
        else:
            self._on_notification(method, params)

    async def _handle(self, request_id: RequestId, method: str, params: Json, reply: Send | None) -> None:
        try:
            result = await self._on_request(request_id, method, params)
            (reply or self._send)({"jsonrpc": "2.0", "id": request_id, "result": result})
        except Exception as error:  # noqa: BLE001 - every request gets an answer
            self.refuse(request_id, as_rpc_error(error), reply)
        finally:
            self._handling.pop(request_id, None)


def as_rpc_error(error: Exception) -> RpcError:
    if isinstance(error, RpcError):
        return error
    if isinstance(error, ContextEngineError):
        return RpcError(INTERNAL_ERROR, redact(str(error)))
    log.error("A request failed unexpectedly", exc_info=error)
    return RpcError(INTERNAL_ERROR, f"contextengine failed unexpectedly ({type(error).__name__}); its log has more.")


def our_id(echoed: Any) -> int:
    """Our ids are positive integers, but some peers echo them as strings."""
    if isinstance(echoed, str) and echoed.isdecimal() and len(echoed) < 20:
        return int(echoed)
    return echoed if isinstance(echoed, int) else 0
