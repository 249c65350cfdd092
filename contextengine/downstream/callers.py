"""Who is calling on a link, and so who gets the server's questions and logs."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from contextengine.core.context import CallContext, Connection, outside_requests
from contextengine.core.errors import RpcError
from contextengine.core.payloads import Json
from contextengine.core.protocol import INVALID_REQUEST

_ROOTS_ASKED_WITHIN = 0.25
_ROOTS_APPLIED_WITHIN = 0.15
_LONGEST_HOLD = 5.0


@dataclass(eq=False)
class Call:
    """One request in flight. Its clock restarts on progress, and stands still while the client is being asked."""

    context: CallContext
    clock: asyncio.Timeout
    seconds: float
    questions: int = 0
    over: bool = False

    def progress(self, update: Json) -> None:
        self._wind()
        self.context.progress(update)

    async def ask(self, method: str, params: Json) -> Json:
        self.questions += 1
        self._wind()
        try:
            return await self.context.ask(method, params)
        finally:
            self.questions -= 1
            self._wind()

    def _wind(self) -> None:
        if not self.over and not self.clock.expired():
            self.clock.reschedule(None if self.questions else asyncio.get_running_loop().time() + self.seconds)


_sending: ContextVar[Call | None] = ContextVar("sending", default=None)


class Callers:
    def __init__(self, owner: Connection | None) -> None:
        self._owner = owner
        self._calls: list[Call] = []
        self._called = asyncio.Event()
        self._open_roots_questions = 0
        self._hold_until = 0.0
        self.last_active = time.monotonic()

    @property
    def busy(self) -> bool:
        return bool(self._calls)

    @contextmanager
    def running(self, call: Call) -> Iterator[None]:
        self._calls.append(call)
        self._called.set()
        token = _sending.set(call)
        try:
            yield
        finally:
            _sending.reset(token)
            call.over = True
            self._calls.remove(call)
            self.last_active = time.monotonic()

    def cause(self) -> Call | None:
        """The call that the server is speaking for, if it can only be one client's."""
        if (call := _sending.get()) in self._calls:
            return call
        clients = {call.context.connection for call in self._calls}
        return self._calls[-1] if len(clients) == 1 else None

    async def ask(self, method: str, params: Json) -> Json:
        if method != "roots/list":
            return await self._ask(method, params)
        if self._owner is None:
            raise RpcError(INVALID_REQUEST, 'A shared server gets no client\'s roots. Set "isolation": "connection".')
        self._open_roots_questions += 1
        try:
            while self._owner.channel is None and not self._calls:  # a stateless client answers only within a call
                self._called.clear()
                await self._called.wait()
            return await self._ask(method, params)
        finally:
            self._open_roots_questions -= 1
            self._hold_until = time.monotonic() + _ROOTS_APPLIED_WITHIN

    def expect_roots_question(self) -> None:
        self._hold_until = time.monotonic() + _ROOTS_ASKED_WITHIN

    async def roots_settled(self) -> None:
        """Servers apply roots some time after asking for them, and a write sent sooner lands in the wrong place."""
        deadline = time.monotonic() + _LONGEST_HOLD
        while (now := time.monotonic()) < deadline and (self._open_roots_questions or now < self._hold_until):
            await asyncio.sleep(0.01)

    async def _ask(self, method: str, params: Json) -> Json:
        lasting_channel = self._owner and self._owner.channel
        if (call := self.cause()) and not (method == "roots/list" and lasting_channel):
            return await call.ask(method, params)
        if self._owner:
            return await outside_requests(self._owner).ask(method, params)
        raise RpcError(
            INVALID_REQUEST,
            f"{method} was refused: this server is shared, and it is not clear which client it is for. "
            'Set "isolation": "connection" to give each client its own.',
        )
