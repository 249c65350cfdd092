"""Reading and writing records, always on behalf of one scope."""

import zlib
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Row, Table, delete, exists, func, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from contextengine.core.payloads import Json, storable
from contextengine.core.records import TRANSCRIPT_KINDS, Link, Record
from contextengine.core.scope import Scope
from contextengine.store.database import Store, batches
from contextengine.store.records.index import RecordIndex, add_postings
from contextengine.store.records.tables import (
    lane,
    partition,
    readable,
    record_links,
    record_readers,
    record_sources,
    record_terms,
    records,
)
from contextengine.store.tombstones import any_erased_since, erased_since

_PLAIN_FIELDS = ("id", "kind", "entity", "key", "speaker", "author", "source", "pinned", "conceded", "details")
_TIMES = ("time", "written", "used", "expires")
_WHOLE_RECORD = select(*records.c[(*_PLAIN_FIELDS, *_TIMES, "visibility", "sources", "cold", "text", "compressed")])
# A subquery and not a join, which SQLite would plan as a pass over the workspace for each record.
_citing = records.alias("citing")
_CITING_KIND = (
    select(_citing.c.kind)
    .where(_citing.c.seq == record_sources.c.seq, _citing.c.workspace == records.c.workspace)
    .correlate(records, record_sources)
    .scalar_subquery()
)
_SUMMARISED = exists().where(record_sources.c.source == records.c.id, _CITING_KIND == "summary")


class Graph:
    """The links between things that records state, as far as one scope may see them."""

    def __init__(self, connection: AsyncConnection, scope: Scope) -> None:
        self._connection = connection
        self._scope = scope

    async def links(self, entities: Collection[str]) -> list[tuple[str, Link]]:
        """Each with the id of its record."""
        query = select(records.c.id, *record_links.c["subject", "relation", "object"]).join(record_links)
        rows = await self._connection.execute(query.where(readable(self._scope), records.c.entity.in_(entities)))
        return [(id, Link(*link)) for id, *link in rows.all()]

    async def redraw(self, id: str, links: Collection[Link]) -> None:
        """Replaces a record's edges, unless it has been erased."""
        seq = await self._connection.scalar(select(records.c.seq).where(readable(self._scope), records.c.id == id))
        if seq is not None and links:
            await self._connection.execute(delete(record_links).where(record_links.c.seq == seq))
            await self._connection.execute(insert(record_links), [{"seq": seq, **asdict(link)} for link in set(links)])


class KeyVersion(NamedTuple):
    """Enough of a keyed record to tell which version is current."""

    id: str
    entity: str
    kind: str
    key: str
    author: str | None
    source: str | None
    digest: str
    expires: float | None
    conceded: bool


class IndexedRecord(NamedTuple):
    """A record with what it is found by."""

    record: Record
    terms: Sequence[str]
    links: Collection[Link]


class Records:
    """What one scope may read, on one connection."""

    def __init__(self, connection: AsyncConnection, scope: Scope) -> None:
        self.scope = scope
        self.index = RecordIndex(connection, scope)
        self.graph = Graph(connection, scope)
        self._connection = connection
        self._readable = readable(scope)

    async def get(self, ids: Collection[str]) -> list[Record]:
        """In the order asked for. One that is hidden is left out just like one that does not exist."""
        found = {record.id: record for some in batches(ids) for record in await self._where(records.c.id.in_(some))}
        return [found[id] for id in dict.fromkeys(ids) if id in found]

    async def find(
        self,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        **equal: str | bool | None,
    ) -> list[Record]:
        """In the order written. Each other keyword names a column and its value; None is any."""
        conditions = [records.c[name] == value for name, value in equal.items() if value is not None]
        if since:
            conditions.append(records.c.time >= since.timestamp())
        if until:
            conditions.append(records.c.time <= until.timestamp())
        return await self._where(*conditions)

    async def restricted(self, entity: str) -> list[Record]:
        """What is remembered of the entity for some roles only."""
        return await self._where(
            records.c.entity == entity, records.c.restricted, records.c.kind.not_in(TRANSCRIPT_KINDS)
        )

    async def unused(self, entity: str, before: datetime) -> list[Record]:
        """What has not been used since then, less what is both cold and in a summary already."""
        conditions = (records.c.entity == entity, records.c.used < before.timestamp())
        return await self._where(*conditions, ~records.c.cold | ~_SUMMARISED)

    async def summarised(self, entity: str) -> set[str]:
        query = select(records.c.id).where(self._readable, records.c.entity == entity, _SUMMARISED)
        return set(await self._connection.scalars(query))

    async def versions(self, entities: Collection[str], key: str | None = None) -> list[KeyVersion]:
        """In the order written."""
        keyed = records.c.key.is_not(None) if key is None else records.c.key == key
        found: list[KeyVersion] = []
        for some in batches(entities):
            query = select(*records.c[KeyVersion._fields]).where(self._readable, records.c.entity.in_(some), keyed)
            found += map(KeyVersion._make, await self._connection.execute(query.order_by(*records.c["written", "seq"])))
        return found

    async def entities(self) -> dict[str, int]:
        """How many records each has, the last one written to first."""
        query = select(records.c.entity, func.count()).where(self._readable).group_by(records.c.entity)
        rows = await self._connection.execute(query.order_by(func.max(records.c.seq).desc()))
        return dict(rows.all())

    async def known(self, entities: Collection[str]) -> list[str]:
        """Those of these names that have a record."""
        query = select(records.c.entity).distinct().where(self._readable)
        return [
            entity
            for some in batches(entities)
            for entity in await self._connection.scalars(query.where(records.c.entity.in_(some)))
        ]

    async def entities_starting(self, prefix: str) -> list[str]:
        """It steps from name to name in the index, so the time does not grow with the number of records."""
        found: list[str] = []
        query = select(func.min(records.c.entity)).where(self._readable)
        while name := await self._connection.scalar(query.where(records.c.entity > (found[-1] if found else prefix))):
            if not name.startswith(prefix):
                break
            found.append(name)
        return found

    async def erased_since(self, entity: str, began: datetime) -> bool:
        return await erased_since(self._connection, self.scope.workspace, entity, began.timestamp())

    async def any_erased_since(self, began: datetime) -> bool:
        return await any_erased_since(self._connection, self.scope.workspace, began.timestamp())

    async def taken(self, ids: Collection[str]) -> set[str]:
        """The ids that are in use in the workspace, by whomever."""
        query = select(records.c.id).where(records.c.workspace == self.scope.workspace, records.c.id.in_(ids))
        return set(await self._connection.scalars(query))

    async def add(self, entries: Sequence[IndexedRecord]) -> None:
        rows = [_row(entry, self.scope.workspace) for entry in entries]
        added = await self._connection.execute(insert(records).returning(records.c.id, records.c.seq), rows)
        seq_of: dict[str, int] = dict(added.all())
        dependents: defaultdict[Table, list[Json]] = defaultdict(list)
        for record, terms, links in entries:
            own = {"seq": seq_of[record.id]}
            place = {**own, "shelf": partition(self.scope.workspace, record.entity)}
            dependents[record_readers] += ({**own, "role": role} for role in set(record.visibility or ()))
            dependents[record_sources] += ({**own, "source": source} for source in set(record.sources))
            dependents[record_terms] += ({**place, "term": term, "times": n} for term, n in Counter(terms).items())
            dependents[record_links] += ({**own, **asdict(link)} for link in set(links))
        if postings := dependents.pop(record_terms, None):
            await add_postings(self._connection, postings)
        for table, rows in dependents.items():
            if rows:
                await self._connection.execute(insert(table), rows)

    async def amend(self, ids: Collection[str], **values: bool | float | Json | None) -> None:
        """For what may change in place: `pinned`, `conceded`, `used`, `expires` and `details`."""
        for some in batches(ids):
            await self._connection.execute(update(records).where(self._readable, records.c.id.in_(some)).values(values))

    async def move(self, moving: Collection[Record], *, cold: bool) -> None:
        """To or from the cold tier. A record that comes back gets its vector again in the background."""
        for record in moving:
            values = {**_stored_text(record.text, cold=cold), "cold": cold, "vector": None, "vector_model": None}
            await self._connection.execute(update(records).where(self._readable, records.c.id == record.id), values)

    async def _where(self, *conditions: ColumnElement[bool]) -> list[Record]:
        query = _WHOLE_RECORD.where(self._readable, *conditions).order_by(records.c.written, records.c.seq)
        return [_record(row) for row in await self._connection.execute(query)]


class RecordStore(Store):
    """Memory's records. It opens a `Records` for one scope, to read or to write."""

    @asynccontextmanager
    async def reading(self, scope: Scope) -> AsyncIterator[Records]:
        async with self._database.snapshot() as connection:
            yield Records(connection, scope)

    @asynccontextmanager
    async def writing(self, scope: Scope, *entities: str) -> AsyncIterator[Records]:
        """A write that names the entities whose records it changes can run beside those of other entities."""
        async with self._database.write(*(lane(scope.workspace, entity) for entity in entities)) as connection:
            yield Records(connection, scope)

    async def as_stored(self, given: Scope, trimmed: Scope) -> Scope:
        """The trimmed scope, but with each given name kept if records are stored under exactly that."""

        async def is_stored(name: object, column: ColumnElement[str]) -> bool:
            if not isinstance(name, str) or storable(name) != name.strip():
                return False
            return bool(await self._database.rows(select(column).where(column == name).limit(1)))

        return Scope(
            given.workspace if await is_stored(given.workspace, records.c.workspace) else trimmed.workspace,
            given.role if await is_stored(given.role, record_readers.c.role) else trimmed.role,
        )

    async def overgrown(self, before: datetime, at_least: int) -> list[tuple[str, str]]:
        """Each workspace and entity with that many warm records unused since then."""
        place = records.c["workspace", "entity"]
        query = select(*place).where(~records.c.cold, ~records.c.pinned, records.c.used < before.timestamp())
        rows = await self._database.rows(query.group_by(*place).having(func.count() >= at_least))
        return [(workspace, entity) for workspace, entity in rows]


def _stored_text(text: str, *, cold: bool) -> Json:
    return {"text": None, "compressed": zlib.compress(text.encode())} if cold else {"text": text, "compressed": None}


def _row(entry: IndexedRecord, workspace: str) -> Json:
    record = entry.record
    times = {name: getattr(record, name) for name in _TIMES}
    return {
        **{name: getattr(record, name) for name in (*_PLAIN_FIELDS, "digest", "visibility", "sources", "cold")},
        **{name: moment.timestamp() if moment else None for name, moment in times.items()},
        **_stored_text(record.text, cold=record.cold),
        "workspace": workspace,
        "restricted": record.visibility is not None,
        "asks": any(mark in record.text for mark in "?？؟"),
        "length": len(entry.terms),
    }


def _record(row: Row[Any]) -> Record:
    fields = row._asdict()
    if compressed := fields.pop("compressed"):
        fields["text"] = zlib.decompress(compressed).decode()
    for name in _TIMES:
        fields[name] = None if fields[name] is None else datetime.fromtimestamp(fields[name], UTC)
    for name in ("visibility", "sources"):
        fields[name] = None if fields[name] is None else tuple(fields[name])
    return Record(**fields)
