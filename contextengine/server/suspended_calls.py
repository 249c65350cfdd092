"""Lets a handshake server ask a stateless client.

Such a server asks in the middle of a call, but such a client can only be answered `input_required` and come back.
So the call is left running here, and the client's retry takes it up again.
"""

import asyncio
import itertools
import secrets
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any

from contextengine.core.context import CallContext
from contextengine.core.errors import RpcError
from contextengine.core.payloads import Json, as_object
from contextengine.core.protocol import INTERNAL_ERROR, INVALID_PARAMS
from contextengine.core.revisions import urls_to_visit
from contextengine.server.request import Request

_PREFIX = "contextengine:"
_EXPIRY_SECONDS = 900.0
_MAX_SUSPENDED = 1000

Work = Callable[[CallContext], Coroutine[Any, Any, Json]]


class _Suspendable:
    """A running call that can be suspended. It stands in for the client's channel, and collects the questions."""

    def __init__(self, request: Request, work: Work) -> None:
        self.current: Request | None = request
        self.subject = _subject(request)
        self.questions: dict[str, tuple[Json, asyncio.Future[Json]]] = {}
        self.changed = asyncio.Event()
        self._numbers = itertools.count(1)
        self.task = asyncio.create_task(_with_visits(work, replace(request.context(), channel=self)))
        self.task.add_done_callback(self._ended)

    def notify(self, method: str, params: Json) -> None:
        if self.current is None:
            return
        if method != "notifications/progress":
            self.current.channel.notify(method, params)
        else:  # each retry has a progress token of its own
            self.current.context().progress(params)

    async def request(self, method: str, params: Json) -> Json:
        key = f"question-{next(self._numbers)}"
        answer: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self.questions[key] = ({"method": method, "params": params}, answer)
        self.changed.set()
        try:
            return await answer
        finally:
            self.questions.pop(key, None)

    def _ended(self, task: asyncio.Task[Json]) -> None:
        if not task.cancelled():
            task.exception()  # its client may never come back for it
        for _, answer in self.questions.values():
            if not answer.done():
                answer.set_exception(RpcError(INTERNAL_ERROR, "The call ended before the client answered."))
        self.changed.set()


class SuspendedCalls:
    """The calls that wait for a stateless client to come back with an answer."""

    def __init__(self) -> None:
        self._suspended: dict[str, tuple[_Suspendable, asyncio.TimerHandle]] = {}

    async def run(self, request: Request, work: Work) -> Json:
        if not request.connection.stateless:
            return await work(request.context())
        state = request.params.get("requestState")
        ours = isinstance(state, str) and state.startswith(_PREFIX)
        call = self._resume(str(state), request) if ours else _Suspendable(request, work)
        try:
            while not call.task.done() and not call.questions:
                call.changed.clear()
                await call.changed.wait()
        except asyncio.CancelledError:
            call.task.cancel()
            raise
        finally:
            call.current = None
        return call.task.result() if call.task.done() else self._suspend(call)

    def close(self) -> None:
        for state in list(self._suspended):
            self._abandon(state)

    def _suspend(self, call: _Suspendable) -> Json:
        if len(self._suspended) >= _MAX_SUSPENDED:
            self._abandon(next(iter(self._suspended)))
        state = _PREFIX + secrets.token_urlsafe(24)
        self._suspended[state] = (call, asyncio.get_running_loop().call_later(_EXPIRY_SECONDS, self._abandon, state))
        questions = {key: question for key, (question, _) in call.questions.items()}
        return {"resultType": "input_required", "inputRequests": questions, "requestState": state}

    def _resume(self, state: str, request: Request) -> _Suspendable:
        if state not in self._suspended or self._suspended[state][0].subject != _subject(request):
            raise RpcError(INVALID_PARAMS, "This `requestState` is unknown here or has expired. Make the call again.")
        call, expiry = self._suspended.pop(state)
        expiry.cancel()
        call.current = request
        for key, response in as_object(request.params.get("inputResponses")).items():
            _, answer = call.questions.pop(key, (None, None))
            if answer and not answer.done():
                answer.set_result(as_object(response))
        return call

    def _abandon(self, state: str) -> None:
        call, expiry = self._suspended.pop(state)
        expiry.cancel()
        call.task.cancel()


async def _with_visits(work: Work, context: CallContext) -> Json:
    """Does the work. If a server refuses until the user has been to a URL, that becomes a question too."""
    while True:
        try:
            return await work(context)
        except RpcError as error:
            visits = urls_to_visit(error)
            if not visits or "url" not in as_object(context.capabilities.get("elicitation")):
                raise
            for visit in visits:
                if (await context.ask("elicitation/create", visit)).get("action") != "accept":
                    raise


def _subject(request: Request) -> object:
    return request.scope, request.connection.id, request.method, request.params.get("name"), request.params.get("uri")
