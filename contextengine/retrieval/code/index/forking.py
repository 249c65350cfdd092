"""Spreads a long job over the processor's cores, where that is safe. Parsing holds the GIL, so threads would not do."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_ITEMS_PER_WORKER = 250
_MOST_WORKERS = 4
_BATCH = 50

_work: Callable[[Any], Any]


def spread(work: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """Like `map`. If no worker can start, or one dies, the job is done here."""
    if (workers := min(len(items) // _ITEMS_PER_WORKER, _usable_cores(), _MOST_WORKERS)) > 1:
        context = multiprocessing.get_context("fork")
        with suppress(OSError, BrokenExecutor), ProcessPoolExecutor(workers, context, _adopt, (work,)) as pool:
            return list(pool.map(_do, items, chunksize=_BATCH))
    return list(map(work, items))


def _usable_cores() -> int:
    """A fork would inherit other threads' locks, and spawning would run the caller's script again."""
    if sys.platform == "linux" and threading.active_count() == 1 and not multiprocessing.current_process().daemon:
        return len(os.sched_getaffinity(0))
    return 1


def _adopt(work: Callable[[Any], Any]) -> None:
    """Each worker keeps one `work` for all its batches, and so what that has cached."""
    global _work
    _work = work
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _do(item: Any) -> Any:
    return _work(item)
