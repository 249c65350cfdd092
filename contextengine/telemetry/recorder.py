"""Collects finished traces and model charges, and writes them in batches, off the request's path."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from contextengine.config.model import Config
from contextengine.core.background import Background, repeat
from contextengine.core.errors import StoreError
from contextengine.core.events import Events, ModelCalled, SettingsChanged
from contextengine.core.trace import Trace, exported
from contextengine.models.prices import price
from contextengine.store.database import Database
from contextengine.store.traces.ledger import Charge, Ledger
from contextengine.store.traces.queries import TraceStore
from contextengine.telemetry.meter import Meter
from contextengine.telemetry.otlp import OtlpSink
from contextengine.telemetry.sinks import MAX_WAITING, JsonlSink, Sink, SinkQueue, StderrSink

log = logging.getLogger(__name__)

_BATCH_SECONDS = 0.25
_SINK_TIMEOUT = 5.0
_PRUNE_SECONDS = 600.0
_PRUNE_TRACES_A_MEGABYTE = 50  # so the store passes its size limit by about 5% at most


class Recorder:
    """Sends each finished trace to the store and the sinks, and each model call to the ledger."""

    def __init__(self, config: Config, database: Database, events: Events, sinks: Sequence[Sink] = ()) -> None:
        self.store = TraceStore(database)
        self.ledger = Ledger(database)
        self._settings = settings = config.settings
        self._events = events
        self._meter = Meter(settings)
        self._stored = SinkQueue(self.store)
        self._others = [
            SinkQueue(JsonlSink(config), lambda: settings.trace_file),
            SinkQueue(StderrSink(), lambda: settings.trace_stderr),
            SinkQueue(OtlpSink(settings), lambda: settings.otlp_endpoint),
            *map(SinkQueue, sinks),
        ]
        self._waiting: deque[Trace] = deque(maxlen=MAX_WAITING)
        self._unbilled: list[tuple[ModelCalled, float]] = []
        self._unpruned: set[str] = set()
        self._written_since_pruning = 0
        self._next_pruning = 0.0
        self._arrived = asyncio.Event()
        self._writing = asyncio.Lock()
        self._background = Background()
        self._sending = Background()
        events.subscribe(Trace, self._note)
        events.subscribe(ModelCalled, self._note_charge)
        events.subscribe(SettingsChanged, lambda _: self._note_export())
        self._note_export()

    def start(self) -> None:
        self._background.spawn(repeat(self._write_next_batch, 0))

    async def flush(self) -> None:
        """Returns once the store has everything so far. Other sinks get a few seconds."""
        await self._write()
        with suppress(TimeoutError):
            async with asyncio.timeout(_SINK_TIMEOUT):
                await self._sending.drain()

    async def bill(self) -> None:
        """Returns once the ledger has every charge so far. Raises StoreError."""
        if self._unbilled:
            async with self._writing:
                await self._bill()

    async def close(self) -> None:
        async with self._writing:  # not in the middle of a batch
            await self._background.close()
        await self.flush()
        await self._sending.close()

    def _note(self, trace: Trace) -> None:
        self._waiting.append(trace)
        self._arrived.set()

    def _note_charge(self, call: ModelCalled) -> None:
        self._unbilled.append((call, time.time()))
        self._arrived.set()

    def _note_export(self) -> None:
        if self._settings.otlp_endpoint:
            exported.add(self._events)
        else:
            exported.discard(self._events)

    async def _write_next_batch(self) -> None:
        await self._arrived.wait()
        await asyncio.sleep(_BATCH_SECONDS)
        self._arrived.clear()
        await self._write()

    async def _write(self) -> None:
        async with self._writing:
            batch = tuple(self._waiting)
            self._waiting.clear()
            for trace in batch:
                self._meter.annotate(trace)
                self._unpruned.add(trace.scope.workspace)
            for queue in self._others:
                if queue.offer(batch):
                    self._sending.spawn(queue.drain())
            if self._stored.offer(batch):
                await self._stored.drain()
            self._written_since_pruning += len(batch)
            try:
                await self._bill()
                await self._prune_if_due()
            except StoreError as error:
                log.warning("%s", error)

    async def _bill(self) -> None:
        """Money was spent, so a charge that cannot be written waits for the next batch."""
        if due := self._unbilled[:]:
            await self.ledger.add(await asyncio.to_thread(lambda: [charge(*entry) for entry in due]))
            del self._unbilled[: len(due)]

    async def _prune_if_due(self) -> None:
        settings = self._settings
        grown = self._written_since_pruning > settings.trace_megabytes * _PRUNE_TRACES_A_MEGABYTE
        if self._unpruned and (grown or time.monotonic() >= self._next_pruning):
            self._written_since_pruning, self._next_pruning = 0, time.monotonic() + _PRUNE_SECONDS
            # Only the workspaces served here: another config may share the database, with limits of its own.
            while self._unpruned:
                oldest = time.time() - settings.trace_days * 86_400
                await self.store.prune(self._unpruned.pop(), oldest, settings.trace_megabytes * 1e6)


def charge(call: ModelCalled, when: float) -> Charge:
    usd = price(call.model, call.input_tokens, call.output_tokens, call.cache_read_tokens, call.cache_write_tokens)
    return Charge(call, when, usd)
