"""Work that goes on beside the requests, and ends with its owner."""

import asyncio
import contextvars
import ctypes
import logging
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from contextengine.core.errors import StoreError, StoreUnreachable

log = logging.getLogger(__name__)

T = TypeVar("T")

_TURN_SECONDS = 0.0005
_PAUSE_AFTER_FAILURE = 5.0
_PAUSE_AFTER_STORE_ERROR = 60.0  # such as a full disk, which lasts


class Background:
    """Tasks that belong to no request: one's failure is logged, and closing cancels them all."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        # A fresh context, or the task would add spans to the trace of whichever call started it.
        task = asyncio.create_task(work, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    async def drain(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def close(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("Background work failed", exc_info=error)


class OnDemand:
    """Background work that is done once, from when it is first wanted."""

    def __init__(self, work: Callable[[], Coroutine[Any, Any, object]]) -> None:
        self._work = work
        self._background = Background()
        self._task: asyncio.Task[object] | None = None

    @property
    def has_begun(self) -> bool:
        return self._task is not None

    def begin(self) -> None:
        self._task = self._task or self._background.spawn(self._work())

    async def close(self) -> None:
        """Work that it cuts short is begun again when it is next wanted."""
        await self._background.close()
        self._task = None if self._task and self._task.cancelled() else self._task


async def repeat(work: Callable[[], Awaitable[object]], pause: float | Callable[[], float], first: float = 0) -> None:
    """Does the work again and again, with a pause between. A failure is logged, and never ends the loop."""
    await asyncio.sleep(first)
    while True:
        least = _PAUSE_AFTER_FAILURE
        try:
            await work()
        except StoreUnreachable:  # the store has logged it
            pass
        except StoreError as error:
            log.warning("%s", error)
            least = _PAUSE_AFTER_STORE_ERROR
        except Exception:
            log.exception("Background work failed, and will be tried again")
        else:
            least = 0
        await asyncio.sleep(max(pause() if callable(pause) else pause, least))


async def in_daemon_thread(work: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`, for a download or a read that must not hold up the process's exit."""
    outcome: Future[T] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except BaseException as error:  # noqa: BLE001 - raised again in the waiting task
                outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)


class _Stoppable(threading.local):
    stop: threading.Event | None = None
    yielded = 0.0


_this_thread = _Stoppable()


async def in_stoppable_thread(work: Callable[[], T]) -> T:
    """For long work in Python, which calls `checkpoint` as it goes. It takes no thread that other requests need."""
    stop = threading.Event()

    def run() -> T:
        _this_thread.stop = stop
        return work()

    try:
        return await in_daemon_thread(run)
    finally:
        stop.set()


def checkpoint() -> None:
    """Inside `in_stoppable_thread`: ends the work if its caller has left, and lets the other threads run."""
    if (stop := _this_thread.stop) and (now := time.perf_counter()) - _this_thread.yielded > _TURN_SECONDS:
        if stop.is_set():
            raise asyncio.CancelledError
        time.sleep(0)  # otherwise each step of a request would wait 5 ms for the interpreter's lock
        _this_thread.yielded = now


def release_freed_memory() -> None:
    """glibc keeps what threads have freed, tens of megabytes after indexing, until it is asked for it."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def yielding_gil(items: Iterable[T]) -> Iterator[T]:
    """Iterates, and yields the GIL every few items, so that a long loop in a thread does not delay calls."""
    for number, item in enumerate(items):
        if number % 4 == 0:
            time.sleep(0)
        yield item
