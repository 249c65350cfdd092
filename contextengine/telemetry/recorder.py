"""Collects finished traces and writes them in batches, off the request's path."""

import asyncio
import logging
from collections import deque
from collections.abc import Sequence
from typing import Protocol

from contextengine.config.model import Config
from contextengine.core.background import Background
from contextengine.core.events import Events
from contextengine.core.trace import Trace
from contextengine.store.database import Database
from contextengine.store.traces import TraceStore

log = logging.getLogger(__name__)

_BATCH_SECONDS = 0.25
_MAX_WAITING = 20_000


class Sink(Protocol):
    async def write(self, batch: Sequence[Trace]) -> None: ...


class Recorder:
    def __init__(self, config: Config, database: Database, events: Events, sinks: Sequence[Sink] = ()) -> None:
        self.store = TraceStore(database)
        self._sinks = [self.store, *sinks]
        self._waiting: deque[Trace] = deque(maxlen=_MAX_WAITING)
        self._arrived = asyncio.Event()
        self._writing = asyncio.Lock()
        self._background = Background()
        events.subscribe(Trace, self._note)

    def start(self) -> None:
        self._background.spawn(self._write_batches())

    async def flush(self) -> None:
        async with self._writing:
            batch = list(self._waiting)
            self._waiting.clear()
            for sink in self._sinks if batch else ():
                try:
                    await sink.write(batch)
                except Exception as error:  # noqa: BLE001 - a failing sink never fails a call, or another sink
                    log.warning("%s lost %d traces: %s", type(sink).__name__, len(batch), error)

    async def close(self) -> None:
        async with self._writing:  # not in the middle of a batch
            await self._background.close()
        await self.flush()

    def _note(self, trace: Trace) -> None:
        self._waiting.append(trace)
        self._arrived.set()

    async def _write_batches(self) -> None:
        while True:
            await self._arrived.wait()
            await asyncio.sleep(_BATCH_SECONDS)
            self._arrived.clear()
            await self.flush()
