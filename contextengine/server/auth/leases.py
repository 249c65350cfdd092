"""Answers from the store that are reused for a moment, and for a minute while the store is away."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from contextengine.core.background import Background
from contextengine.core.errors import StoreError

T = TypeVar("T")

LEASE_SECONDS = 0.5
"""A command that changes a token waits this long, so that every replica has the change when the command ends."""
GRACE_SECONDS = 60.0
_STORE_PATIENCE = 5.0


class Leases(Generic[T]):
    def __init__(self, read: Callable[[str], Awaitable[T | None]], background: Background) -> None:
        """`read` gives None for an unknown key. That is not kept, so strangers cannot fill the memory."""
        self._read = read
        self._background = background
        self._known: dict[str, tuple[float, T]] = {}
        self._reading: dict[str, tuple[float, asyncio.Task[T | StoreError | None]]] = {}

    async def get(self, key: str) -> T | None:
        asked = time.monotonic()
        while True:
            if key in self._known and asked - self._known[key][0] < LEASE_SECONDS:
                return self._known[key][1]
            if key not in self._reading:
                self._reading[key] = time.monotonic(), self._background.spawn(self._renew(key, time.monotonic()))
            began, reading = self._reading[key]
            await asyncio.wait([reading], timeout=began + _STORE_PATIENCE - time.monotonic())
            if not reading.done() and (recent := self._recent(key)) is not None:
                return recent
            answer = await asyncio.shield(reading)
            if isinstance(answer, StoreError):
                if (recent := self._recent(key)) is None:
                    raise answer
                return recent
            if asked - began < LEASE_SECONDS:  # a read that began earlier may have missed a revocation
                return answer

    def _recent(self, key: str) -> T | None:
        known = self._known.get(key)
        return known[1] if known and time.monotonic() - known[0] < GRACE_SECONDS else None

    async def _renew(self, key: str, began: float) -> T | StoreError | None:
        try:
            if (value := await self._read(key)) is None:
                self._known.pop(key, None)
            else:
                self._known[key] = began, value
            return value
        except StoreError as error:
            return error
        finally:
            del self._reading[key]
