"""Brings a repository's index up to date, reading only the files that changed."""

import multiprocessing
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from posixpath import splitext
from typing import Any, TypeVar

import numpy as np

from contextengine.core.version import VERSION
from contextengine.retrieval.code.index.imports import Modules, imported_names
from contextengine.retrieval.code.index.repository import (
    DEFINES,
    NAME,
    PATH,
    ROLE,
    TEXT,
    Index,
    IndexedFile,
    Vocabulary,
    key,
)
from contextengine.retrieval.code.index.roles import role_of
from contextengine.retrieval.files.chunking import chunk, lines_of
from contextengine.retrieval.files.skipping import MAX_FILE_BYTES, Skip, ascii_part, source_text
from contextengine.retrieval.files.walking import FileEntry, first_bytes, read_or_skip, walk
from contextengine.store.code_index import IndexFile

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_ITEMS_PER_WORKER = 250
_MOST_WORKERS = 4
_BATCH = 50

_work: Callable[[Any], Any]
_FORMAT = f"{VERSION}/5"
_SECOND = 10**9
# In a hundred languages, a catalog's translations are most of a repository's different words, and slow to analyse.
_TRANSLATION = re.compile(r'\nmsgstr.*(?:\n".*)*')


def _parallel_map(work: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """Like `map`, in worker processes if there are many items. If a worker fails, it all runs in this process."""
    if (workers := min(len(items) // _ITEMS_PER_WORKER, _usable_cores(), _MOST_WORKERS)) > 1:
        context = multiprocessing.get_context("fork")
        with suppress(OSError, BrokenExecutor), ProcessPoolExecutor(workers, context, _init_worker, (work,)) as pool:
            return list(pool.map(_run_in_worker, items, chunksize=_BATCH))
    return list(map(work, items))


def _usable_cores() -> int:
    """How many workers can be forked. A fork inherits other threads' locks, and spawning reruns the script."""
    if sys.platform == "linux" and threading.active_count() == 1 and not multiprocessing.current_process().daemon:
        return len(os.sched_getaffinity(0))
    return 1


def _init_worker(work: Callable[[Any], Any]) -> None:
    """Each worker keeps one `work` for all its batches, and so what that has cached."""
    global _work
    _work = work
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_in_worker(item: Any) -> Any:
    return _work(item)


def refreshed(
    root: Path, data_dir: Path, exclude: Sequence[str] = (), skipped: dict[str, Skip] | None = None
) -> tuple[Index, int]:
    """The index, and how many files had to be read for it. `skipped` is filled as by `walk`."""
    stored, began = IndexFile(data_dir, root, _FORMAT), time.time_ns()
    arrays = stored.load()
    old = Index.from_arrays(arrays) if arrays else Index.of([], [])
    stamps = enumerate(zip(old.paths, old.files[:, :ROLE].tolist(), strict=True))
    known = {(path, size, changed): file for file, (path, (size, changed)) in stamps}
    entries = walk(root, exclude, skipped=skipped)
    stale = [entry for entry in entries if entry not in known]
    if not stale and len(entries) == len(known):
        return old, 0
    fresh = iter(_parallel_map(_Reader(root, began).index, stale))
    indexed = [old.file(known[entry]) if entry in known else next(fresh) for entry in entries]
    index = Index.of(indexed, _edges(indexed, old))
    stored.save(index.to_arrays())
    return index, len(stale)


class _Reader:
    def __init__(self, root: Path, began: int) -> None:
        self._root, self._began = root, began
        self._text, self._names, self._paths = map(Vocabulary, (TEXT, NAME, PATH))

    def index(self, entry: FileEntry) -> IndexedFile:
        text = self._text_of(entry.path)
        lines, chunks = lines_of(text), chunk(entry.path, text) if text.strip() else []
        keys: list[int] = []
        ends: list[int] = []
        rows = []
        for piece in chunks:
            before = len(keys)
            body = piece.text(lines)
            keys += self._text.keys_in(_TRANSLATION.sub("", body) if entry.path.endswith(".po") else body)
            rows.append((piece.start, piece.end, piece.signature, piece.function_end, len(keys) - before))
            keys += self._names.keys_in(piece.name)
            if piece.signature:
                parts = piece.name.rstrip("?!=").split(".")
                keys += {key(DEFINES, parts[-1]), key(DEFINES, ".".join(parts[-2:]))}
            if not ends:
                keys += self._paths.keys_in(splitext(entry.path)[0])
            ends.append(len(keys))
        numbers = np.repeat(np.arange(len(chunks)), np.diff([0, *ends]))
        pairs, counts = np.unique(numbers << 32 | np.array(keys, np.int64), return_counts=True)
        table = np.column_stack((np.array(rows, np.int64).reshape(-1, 5), np.bincount(pairs >> 32, None, len(chunks))))
        return IndexedFile(
            entry.path,
            (entry.size, self._cache_stamp(entry.changed), role_of(entry.path), len(chunks)),
            "\n".join(imported_names(entry.path, text)),
            [piece.name for piece in chunks],
            table,
            pairs.astype(np.uint32),
            counts.clip(max=0xFFFF).astype(np.uint16),
        )

    def _text_of(self, path: str) -> str:
        """A file that is not UTF-8 is ranked too, so that a pack can say when it would have been wanted."""
        text = read_or_skip(self._root, path)
        if text is Skip.NOT_UTF8:
            return source_text(path, ascii_part(first_bytes(self._root / path, MAX_FILE_BYTES) or b"")) or ""
        return "" if isinstance(text, Skip) else text

    def _cache_stamp(self, changed: int) -> int:
        """The time to store. A file that could change again within one clock tick gets 0, and so is read again."""
        tick = _SECOND // 50 if changed % _SECOND else 2 * _SECOND
        return 0 if abs(self._began - changed) < tick else changed


def _edges(indexed: Sequence[IndexedFile], old: Index) -> list[tuple[int, int]]:
    if [entry.path for entry in indexed] == old.paths and [entry.imports for entry in indexed] == old.imports:
        return list(old.edges.tolist())
    numbers = {entry.path: file for file, entry in enumerate(indexed)}
    modules = Modules(numbers)
    return [
        (file, numbers[path])
        for file, entry in enumerate(indexed)
        if entry.imports
        for path in modules.imported_by(entry.path, entry.imports.split("\n"))
    ]
