"""Works out which client a server's progress, questions and logs are for."""

import asyncio
import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from contextengine.core.context import CallContext, Connection, outside_requests
from contextengine.core.errors import RpcError
from contextengine.core.jsonrpc import our_id
from contextengine.core.payloads import Json
from contextengine.core.protocol import INVALID_REQUEST
from contextengine.downstream.session.tasks import Tasks, task_id_in

_ABANDONED_CALL_SECONDS = 5.0  # a server may go on with a call for a while after it was cancelled

_tokens = itertools.count(1)


@dataclass(eq=False)
class Call:
    """One request in flight. Its clock restarts on progress, and stands still while the client is being asked."""

    context: CallContext
    clock: asyncio.Timeout
    seconds: float | None
    token: int = field(default_factory=lambda: next(_tokens))
    task: str | None = None
    """The task whose result it is waiting for."""
    questions: int = 0
    finished: bool = False

    async def ask(self, method: str, params: Json) -> Json:
        self.questions += 1
        self.restart_clock()
        try:
            return await self.context.ask(method, params)
        finally:
            self.questions -= 1
            self.restart_clock()

    def restart_clock(self) -> None:
        if self.seconds and not self.finished and not self.clock.expired():
            self.clock.reschedule(None if self.questions else asyncio.get_running_loop().time() + self.seconds)


_sending: ContextVar[Call | None] = ContextVar("sending", default=None)


class Callers:
    """The calls in flight on one session, and the clients that made them."""

    def __init__(self, owner: Connection | None, tasks: Tasks) -> None:
        self._owner = None if owner and owner.anonymous else owner
        self._tasks = tasks
        self._calls: dict[int, Call] = {}
        self._abandoned: dict[Connection, float] = {}
        self._called = asyncio.Event()
        self._first_client: Connection | None = None
        self._shared = False
        self.last_active = time.monotonic()

    @property
    def busy(self) -> bool:
        return bool(self._calls or self._tasks.unfinished())

    @contextmanager
    def running(self, call: Call) -> Iterator[None]:
        connection = call.context.connection
        self._first_client = self._first_client or connection
        if connection is not self._first_client:
            self._shared = True
        self._calls[call.token] = call
        self._called.set()
        token = _sending.set(call)
        try:
            yield
        except asyncio.CancelledError:
            self._abandoned = {**self._still_abandoned(), connection: time.monotonic() + _ABANDONED_CALL_SECONDS}
            raise
        finally:
            _sending.reset(token)
            call.finished = True
            del self._calls[call.token]
            self.last_active = time.monotonic()

    def progress(self, update: Json) -> None:
        token = our_id(update.get("progressToken"))
        if call := self._calls.get(token):
            call.restart_clock()
            call.context.progress(self._tasks.with_public_ids(update))
        elif task := next((task for task in self._tasks.unfinished() if task.token == token), None):
            task.context.progress(self._tasks.with_public_ids(update))

    def origin(self, message: Json) -> Call | CallContext | None:
        """The call or the task that a server's message belongs to. None if it could be more than one client's."""
        if name := task_id_in(message):
            if waiting := next((call for call in self._calls.values() if call.task == name), None):
                return waiting
            if task := self._tasks.find(message):
                return task.context
        if call := _sending.get():  # it came on that call's own HTTP stream
            return None if call.finished else call
        calls, tasks = list(self._calls.values()), list(self._tasks.unfinished())
        clients = {*(call.context.connection for call in calls), *(task.context.connection for task in tasks)}
        if not self._owner and len({*clients, *self._still_abandoned()}) > 1:
            return None
        if calls:
            return calls[-1]
        return tasks[-1].context if tasks else None

    def audience(self, message: Json) -> CallContext | None:
        """The client that a notification goes to. Between calls, that is the process's only client, if it has one."""
        if origin := self.origin(message):
            return origin.context if isinstance(origin, Call) else origin
        only = self._owner or (None if self._shared else self._first_client)
        return outside_requests(only) if only else None

    async def ask(self, method: str, params: Json) -> Json:
        if method == "roots/list":
            if self._owner is None:
                raise RpcError(
                    INVALID_REQUEST, 'A shared server gets no client\'s roots. Set "isolation": "connection".'
                )
            while self._owner.channel is None and not self._calls:  # a stateless client answers only within a call
                self._called.clear()
                await self._called.wait()
        if origin := self.origin(params) or (self._owner and outside_requests(self._owner)):
            return self._tasks.with_server_ids(await origin.ask(method, self._tasks.with_public_ids(params)))
        raise RpcError(
            INVALID_REQUEST,
            f"{method} was refused: this server is shared, and it is not clear which client it is for. "
            'Set "isolation": "connection" to give each client its own.',
        )

    def _still_abandoned(self) -> dict[Connection, float]:
        now = time.monotonic()
        return {connection: until for connection, until in self._abandoned.items() if now < until}
