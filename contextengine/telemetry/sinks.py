"""Where traces go besides the store, and the queue that keeps one sink's trouble from everything else."""

import inspect
import logging
import os
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Protocol

from contextengine.config.model import Config
from contextengine.core.background import in_daemon_thread
from contextengine.core.errors import ConfigError, StoreUnreachable
from contextengine.core.trace import Trace
from contextengine.store.traces.queries import serialize

log = logging.getLogger(__name__)

MAX_WAITING = 20_000
_STDERR = 2


class Sink(Protocol):
    """A destination for finished traces."""

    def write(self, batch: Sequence[Trace]) -> Awaitable[None] | None:
        """Gets one batch at a time, in order. If it is not `async`, it runs in a thread."""


class SinkQueue:
    """One sink, and the traces that wait for it. A sink that falls behind loses the oldest."""

    def __init__(self, sink: Sink, wanted: Callable[[], object] = lambda: True) -> None:
        if not callable(getattr(sink, "write", None)):
            raise ConfigError("A telemetry sink has a method write(batch), which is given a sequence of traces.")
        self._sink = sink
        self._wanted = wanted
        self._waiting: deque[Trace] = deque(maxlen=MAX_WAITING)
        self._draining = False
        self._failing = False

    def offer(self, batch: Sequence[Trace]) -> bool:
        """Queues the batch. True if the caller must now run `drain`."""
        if not (batch or self._waiting) or not self._wanted():
            return False
        self._waiting.extend(batch)
        idle, self._draining = not self._draining, True
        return idle

    async def drain(self) -> None:
        try:
            while self._waiting:
                batch = tuple(self._waiting)
                self._waiting.clear()
                await self._write(batch)
        except StoreUnreachable:  # they go with the first batch after its return
            self._waiting = deque((*batch, *self._waiting), MAX_WAITING)
        finally:
            self._draining = False

    async def _write(self, batch: Sequence[Trace]) -> None:
        try:
            write = partial(self._sink.write, batch)
            outcome = write() if inspect.iscoroutinefunction(write) else await in_daemon_thread(write)
            if inspect.isawaitable(outcome):
                await outcome
            self._failing = False
        except StoreUnreachable:
            raise
        except Exception as error:  # noqa: BLE001 - a failing sink never fails a call, or another sink
            if not self._failing:  # once, not with every batch
                log.error("%s is losing traces: %s", type(self._sink).__name__, error)
            self._failing = True


class JsonlSink:
    """A sink that writes one trace a line to `trace_file`. A full file replaces `NAME.1`."""

    def __init__(self, config: Config) -> None:
        self._config = config

    def write(self, batch: Sequence[Trace]) -> None:
        settings = self._config.settings
        if settings.trace_file is None:
            return
        path = self._config.data_dir / Path(settings.trace_file).expanduser()
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            if path.stat().st_size >= settings.trace_megabytes * 1e6:
                path.replace(f"{path}.1")
        # One appending write, so that the lines of several proxies never mix.
        with open(path, "ab", opener=partial(os.open, mode=0o600)) as file:
            file.write(_lines(batch))


class StderrSink:
    def write(self, batch: Sequence[Trace]) -> None:
        # Not through sys.stderr: a thread that waits on a full pipe would hold the lock that logging and exit need.
        with open(_STDERR, "wb", closefd=False) as stream:
            stream.write(_lines(batch))


def _lines(batch: Sequence[Trace]) -> bytes:
    return "".join(f"{serialize(trace.as_json())}\n" for trace in batch).encode()
