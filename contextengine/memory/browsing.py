"""Records in pages, for a person to look through. Looking is not use: it stamps nothing, and warms nothing."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from contextengine.core.errors import CallRefused
from contextengine.core.records import Record
from contextengine.core.scope import Scope
from contextengine.memory.projects import main_name, names_of
from contextengine.memory.recall.finder import RecordFinder
from contextengine.memory.recall.summaries import without_superseded
from contextengine.memory.versions import Versions
from contextengine.store.records.queries import Records, RecordStore

PAGE_SIZE = 50
MOST_MATCHES = 200


class Place(NamedTuple):
    """One page of a list, counted from 1."""

    number: int
    total: int
    """The length of the whole list."""

    @classmethod
    def nearest(cls, number: int, total: int) -> "Place":
        return cls(max(1, min(number, math.ceil(total / PAGE_SIZE))), total)

    @property
    def last(self) -> int:
        return max(1, math.ceil(self.total / PAGE_SIZE))

    @property
    def rows(self) -> slice:
        return slice((self.number - 1) * PAGE_SIZE, min(self.number * PAGE_SIZE, self.total))


@dataclass(frozen=True, slots=True)
class Entry:
    """A record and its neighbours in history, as far as the reader may see them."""

    record: Record
    replaces: Sequence[Record]
    replaced_by: Record | None
    in_conflict: bool


@dataclass(frozen=True, slots=True)
class Listing:
    entries: Sequence[Entry]
    place: Place
    counts: dict[str, int]
    """How many records each view holds."""


class Lineage(NamedTuple):
    """One record, and a page of the history that it is part of, newest first."""

    entry: Entry
    entries: Sequence[Entry]
    place: Place


class Browser:
    """Lists an entity's records, or the best matches among them, and follows one record's history."""

    def __init__(self, store: RecordStore, finder: RecordFinder) -> None:
        self._store = store
        self._finder = finder

    async def listing(self, scope: Scope, entity: str, query: str, view: str, page: int) -> Listing:
        matches = None
        if query:
            indexes = await self._finder.indexes_for(scope, entity, entity, query)
            found = await self._finder.search(scope, indexes, query, MOST_MATCHES, deep=True)
            matches = [(hit.record.id, hit.record.pinned) for hit in found]

        async def read(records: Records) -> Listing:
            names = await names_of(records, entity)
            versions = Versions(await records.versions(names))
            views: dict[str, list[str]] = {"current": [], "pinned": [], "replaced": []}
            if view not in views:
                raise CallRefused(f"`view` is one of: {', '.join(views)}.")
            for id, pinned in await records.listed(names) if matches is None else matches:
                if versions.superseded(id):
                    views["replaced"].append(id)
                    continue
                views["current"].append(id)
                if pinned:
                    views["pinned"].append(id)
            place = Place.nearest(page, len(views[view]))
            entries = await _entries(records, await records.get(views[view][place.rows]), versions)
            return Listing(entries, place, {name: len(ids) for name, ids in views.items()})

        return await self._store.read(scope, read)

    async def lineage(self, scope: Scope, id: str, page: int) -> Lineage | None:
        async def read(records: Records) -> Lineage | None:
            if not (found := await records.get([id])):
                return None
            versions = await versions_around(records, found[0])
            related = await records.get(versions.lineage(id))
            place = Place.nearest(page, len(related))
            entry, *entries = await _entries(records, [*found, *related[place.rows]], versions)
            return Lineage(entry, entries, place)

        return await self._store.read(scope, read)


async def versions_around(records: Records, record: Record) -> Versions:
    """Those of its entity, under all the entity's names."""
    return Versions(await records.versions({record.entity, *await names_of(records, main_name(record.entity))}))


async def _entries(records: Records, shown: Collection[Record], versions: Versions) -> list[Entry]:
    near = {id for record in shown for id in (*versions.before(record.id), versions.after(record.id)) if id}
    known = {record.id: versions.numbered(record) for record in await records.get(near)}
    entries = []
    for record in map(versions.numbered, shown):
        text = await without_superseded(records, record, versions) if record.kind == "summary" else record.text
        current = versions.latest(record.id)
        rivals = [rival.id for rival in versions.rivals(current)]
        entries.append(
            Entry(
                replace(record, text=text),
                replaces=[known[id] for id in versions.before(record.id) if id in known],
                replaced_by=known.get(versions.after(record.id) or ""),
                in_conflict=bool(rivals) and record.id in (current, *rivals),
            )
        )
    return entries
