"""Keeps the entities' indexes, and brings one up to date from the store each time that it is used."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple
from weakref import WeakValueDictionary

from cachetools import LRUCache, TTLCache

from contextengine.core.scope import Scope
from contextengine.memory.recall.entity_index import EntityIndex
from contextengine.memory.versions import Versions
from contextengine.store.records.queries import IndexChanges, Records, RecordStore

_MOST_ROWS = 100_000  # about 200 MB with vectors
_ROWS_FOR_AN_ENTITY = 30  # what an empty one weighs
_IDLE_SECONDS = 3600  # far less than a tombstone lasts, so that no erasure goes unnoticed


class Histories(NamedTuple):
    """The versions among some entities' records."""

    versions: Versions
    outdated: dict[str, list[int]]
    """By entity: the rows that a later version has superseded, less replaced notes and disputed values."""


class Indexes:
    """Some entities' indexes, and the changes that have been read for them."""

    def __init__(self, pending: Sequence[tuple[EntityIndex, IndexChanges | None]], cache: "IndexCache") -> None:
        self.pending = sorted(pending, key=lambda pair: pair[0].entity)
        self._cache = cache

    @property
    def entities(self) -> list[str]:
        return [index.entity for index, _ in self.pending]

    @property
    def are_empty(self) -> bool:
        return not any(index.ids or (changes and changes.rows) for index, changes in self.pending)

    @contextmanager
    def locked(self) -> Iterator[tuple[list[EntityIndex], Histories]]:
        """For a worker thread."""
        with ExitStack() as locks:
            for index, changes in self.pending:
                locks.enter_context(index.lock)
                if changes:
                    index.update(changes)
            indexes = [index for index, _ in self.pending]
            yield indexes, self._cache.histories(indexes)


class IndexCache:
    """Each scope has indexes of its own, so a hidden record is in none that its searches use."""

    def __init__(self, store: RecordStore, model: str) -> None:
        self._store = store
        self._model = model
        self._indexes: TTLCache[tuple[Scope, str], EntityIndex] = TTLCache(
            _MOST_ROWS,
            _IDLE_SECONDS,
            getsizeof=lambda index: min(len(index.ids) + _ROWS_FOR_AN_ENTITY, _MOST_ROWS * 0.9),
        )
        self._histories: LRUCache[tuple[tuple[object, int], ...], Histories] = LRUCache(256)
        self._lock = threading.Lock()
        self._loading: WeakValueDictionary[tuple[Scope, str], asyncio.Lock] = WeakValueDictionary()

    async def current(self, scope: Scope, names: Callable[[Records], Awaitable[Collection[str]]]) -> Indexes:
        """Those of the entities that `names` finds. It is one trip to the store, unless one has to be loaded."""
        allowed, scope = scope.entities, Scope(scope.workspace, scope.role)  # an index serves every turn of its role

        async def read(records: Records) -> dict[str, tuple[EntityIndex, IndexChanges | None] | None]:
            reached = (entity for entity in await names(records) if allowed is None or entity in allowed)
            return {entity: await self._changes(records, scope, entity) for entity in reached}

        found = await self._store.read(scope, read)
        return Indexes([held or await self._load(scope, entity) for entity, held in found.items()], self)

    def clear(self) -> None:
        with self._lock:
            self._indexes.clear()
            self._histories.clear()

    def histories(self, indexes: Sequence[EntityIndex]) -> Histories:
        key = tuple(
            (index.lock, index.version_changes) for index in indexes
        )  # a lock stands for its index, and is small
        with self._lock:
            found = self._histories.get(key)
        if found is None:
            versions = Versions(version for index in indexes for version in index.versions.values())
            outdated, _ = versions.outdated()
            found = Histories(versions, {index.entity: index.rows(outdated) for index in indexes})
            with self._lock:
                for older in [other for other in self._histories if [*dict(other)] == [*dict(key)]]:
                    del self._histories[older]
                self._histories[key] = found
        return found

    async def _changes(
        self, records: Records, scope: Scope, entity: str
    ) -> tuple[EntityIndex, IndexChanges | None] | None:
        """None if there is no index, or records were deleted since it was made."""
        with self._lock:
            index = self._indexes.get((scope, entity))
            if index:
                self._indexes[scope, entity] = index  # for its new size and age
        if not index or not (known := index.state):
            return None
        state = await records.index.state(entity)
        if state.erasures != known.erasures or state.revision < known.revision:
            with self._lock:
                self._indexes.pop((scope, entity), None)
            return None
        return index, None if state == known else await records.changes(entity, state, known.revision, self._model)

    async def _load(self, scope: Scope, entity: str) -> tuple[EntityIndex, IndexChanges | None]:
        async def read(records: Records) -> tuple[EntityIndex, IndexChanges | None]:
            held = await self._changes(records, scope, entity)  # another search may have loaded it meanwhile
            return held or (
                EntityIndex(entity),
                await records.changes(entity, await records.index.state(entity), None, self._model),
            )

        async with self._loading.setdefault((scope, entity), asyncio.Lock()):
            index, changes = await self._store.read(scope, read)
            if index.state or not changes:
                return index, changes
            await asyncio.to_thread(index.update, changes)
            with self._lock:
                self._indexes[scope, entity] = index
            return index, None
