"""Reading and writing records, always on behalf of one scope."""

import time
import zlib
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Sequence
from contextlib import asynccontextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import ColumnElement, Row, Table, delete, exists, func, insert, or_, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from contextengine.core.payloads import Json, storable
from contextengine.core.records import TRANSCRIPT_KINDS, Link, Record
from contextengine.core.scope import Scope
from contextengine.store.database import Store, batches
from contextengine.store.records.index import (
    IndexRow,
    IndexState,
    RecordIndex,
    TermRows,
    next_revision,
    posting_insert,
    revise,
)
from contextengine.store.records.tables import (
    PINNED,
    lane,
    partition,
    readable,
    record_links,
    record_readers,
    record_replacements,
    record_sources,
    record_terms,
    records,
)
from contextengine.store.tombstones import any_erased_since, erased_since

T = TypeVar("T")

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
        return await self.links_where(records.c.entity.in_(entities))

    async def links_where(self, chosen: ColumnElement[bool]) -> list[tuple[str, Link]]:
        query = select(records.c.id, *record_links.c["subject", "relation", "object"]).join(record_links)
        rows = await self._connection.execute(query.where(readable(self._scope), chosen))
        return [(id, Link(*link)) for id, *link in rows.all()]

    async def redraw(self, id: str, links: Collection[Link]) -> None:
        """Replaces a record's edges, unless it has been erased."""
        seq = await self._connection.scalar(select(records.c.seq).where(readable(self._scope), records.c.id == id))
        if seq is not None and links:
            await self._connection.execute(delete(record_links).where(record_links.c.seq == seq))
            await self._connection.execute(insert(record_links), [{"seq": seq, **asdict(link)} for link in set(links)])
            await revise(self._connection, records.c.seq == seq)


class KeyVersion(NamedTuple):
    """Enough of a record that has a key, or replaces another, to tell which version is current."""

    id: str
    entity: str
    kind: str
    key: str | None
    author: str | None
    source: str | None
    digest: str
    expires: float | None
    conceded: bool
    time: float
    written: float
    seq: int
    replaces: tuple[str, ...] = ()

    @property
    def moment(self) -> float:
        """Its place in its key's history. A time in the future does not keep it current."""
        return min(self.time, self.written)


class IndexChanges(NamedTuple):
    """The records of an entity that were added or changed, as a search needs them."""

    state: IndexState
    rows: Sequence[IndexRow]
    terms: TermRows
    links: Sequence[tuple[str, Link]]
    versions: Sequence[KeyVersion]


class Standing(NamedTuple):
    """What decides a record's place in its entity's current state."""

    id: str
    kind: str
    pinned: bool
    used: float
    seq: int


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
        """Those of one key; or else of all keys, with the records that replace notes."""
        found: dict[str, KeyVersion] = {}
        for some in batches(entities):
            keyed = records.c.key.is_not(None) if key is None else records.c.key == key
            found |= await self._versions(records.c.entity.in_(some) & keyed)
            if key is None:
                shelves = [partition(self.scope.workspace, entity) for entity in some]
                found |= await self._replacing(record_replacements.c.shelf.in_(shelves))
        return list(found.values())

    async def changes(self, entity: str, state: IndexState, since: int | None, model: str) -> IndexChanges:
        """Since a revision, or from the beginning."""
        chosen = (records.c.entity == entity) & (records.c.revision > (-1 if since is None else since))
        rows = await self.index.rows(chosen, model)
        terms = await self.index.terms(entity, [row.seq for row in rows])
        versions = await self._versions(chosen & records.c.key.is_not(None)) if any(row.keyed for row in rows) else {}
        versions |= await self._replacing(chosen)
        return IndexChanges(state, rows, terms, await self.graph.links_where(chosen), list(versions.values()))

    async def foremost(self, entity: str, most: int, *, deep: bool) -> tuple[list[Standing], int]:
        """The pinned and keyed records, and the `most` others that were used last; and how many there are in all."""
        alive = or_(records.c.expires.is_(None), records.c.expires > time.time())
        shown = [
            self._readable,
            records.c.entity == entity,
            alive,
            records.c.kind.not_in(("handoff", *TRANSCRIPT_KINDS)),
        ]
        shown += [] if deep else [~records.c.cold]
        query = select(*records.c[Standing._fields]).where(*shown)
        latest = query.order_by(records.c.used.desc(), records.c.seq.desc()).limit(most)
        found: set[Standing] = set()
        for some in (query.where(PINNED), query.where(records.c.key.is_not(None)), latest):
            rows = (await self._connection.execute(some)).all()
            found.update(map(Standing._make, rows))
        total = len(found) if len(rows) < most else await self._connection.scalar(select(func.count()).where(*shown))
        return list(found), total or 0

    async def listed(self, entities: Collection[str]) -> list[tuple[str, bool]]:
        """Every record's id and whether it is pinned: the pinned first, and then the newest."""
        query = select(records.c.id, records.c.pinned).where(self._readable, records.c.entity.in_(entities))
        order = (records.c.pinned.desc(), records.c.time.desc(), records.c.seq.desc())
        return [(id, pinned) for id, pinned in (await self._connection.execute(query.order_by(*order))).all()]

    async def entities(self) -> dict[str, int]:
        """How many records each has, the last one written to first."""
        query = select(records.c.entity, func.count()).where(self._readable).group_by(records.c.entity)
        rows = await self._connection.execute(query.order_by(func.max(records.c.seq).desc()))
        return dict(rows.all())

    async def known(self, entities: Collection[str]) -> list[str]:
        """Those of these names that have a record."""
        # The least of those that remain, again and again: DISTINCT would read all the records of each.
        found: list[str] = []
        for left in batches(entities):
            query = select(records.c.entity).where(self._readable).order_by(records.c.entity).limit(1)
            while left and (name := await self._connection.scalar(query.where(records.c.entity.in_(left)))):
                found.append(name)
                left = [other for other in left if other > name]
        return found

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
        workspace, entities = self.scope.workspace, sorted({entry.record.entity for entry in entries})
        revisions = {entity: await next_revision(self._connection, workspace, entity) for entity in entities}
        rows = [{**_row(entry, workspace), "revision": revisions[entry.record.entity]} for entry in entries]
        added = await self._connection.execute(insert(records).returning(records.c.id, records.c.seq), rows)
        seq_of: dict[str, int] = dict(added.all())
        dependents: defaultdict[Table, list[Json]] = defaultdict(list)
        for record, terms, links in entries:
            own = {"seq": seq_of[record.id]}
            place = {**own, "shelf": partition(self.scope.workspace, record.entity)}
            dependents[record_readers] += ({**own, "role": role} for role in set(record.visibility or ()))
            dependents[record_sources] += ({**own, "source": source} for source in set(record.sources))
            dependents[record_terms] += ({**place, "term": term, "times": n} for term, n in Counter(terms).items())
            dependents[record_replacements] += ({**place, "replaced": id} for id in record.replaces)
            dependents[record_links] += ({**own, **asdict(link)} for link in set(links))
        if postings := dependents.pop(record_terms, None):
            await self._connection.execute(*posting_insert(self._connection.dialect.name, postings))
        for table, rows in dependents.items():
            if rows:
                await self._connection.execute(insert(table), rows)

    async def amend(self, ids: Collection[str], **values: bool | float | Json | None) -> None:
        """For what may change in place: `pinned`, `conceded`, `used`, `expires` and `details`."""
        for some in batches(ids):
            chosen = self._readable & records.c.id.in_(some)
            await self._connection.execute(update(records).where(chosen).values(values))
            if values.keys() & {"conceded", "expires"}:
                await revise(self._connection, chosen)

    async def set_replaced(self, record: Record) -> None:
        """Stores the `replaces` that a record which is there already has been given."""
        chosen = self._readable & (records.c.id == record.id)
        seq = await self._connection.scalar(
            update(records).where(chosen).values(details=record.details).returning(records.c.seq)
        )
        place = {"seq": seq, "shelf": partition(self.scope.workspace, record.entity)}
        await self._connection.execute(delete(record_replacements).where(record_replacements.c.seq == seq))
        await self._connection.execute(
            insert(record_replacements), [{**place, "replaced": id} for id in record.replaces]
        )
        await revise(self._connection, records.c.seq == seq)

    async def move(self, moving: Collection[Record], *, cold: bool) -> None:
        """To or from the cold tier. A record that comes back gets its vector again in the background."""
        for record in moving:
            values = {**_stored_text(record.text, cold=cold), "cold": cold, "vector": None, "vector_model": None}
            await self._connection.execute(update(records).where(self._readable, records.c.id == record.id), values)
        for some in batches([record.id for record in moving]):
            await revise(self._connection, self._readable & records.c.id.in_(some))

    async def _versions(self, chosen: ColumnElement[bool]) -> dict[str, KeyVersion]:
        rows = await self._connection.execute(select(*records.c[KeyVersion._fields[:-1]]).where(self._readable, chosen))
        return {row.id: KeyVersion(*row) for row in rows}

    async def _replacing(self, chosen: ColumnElement[bool]) -> dict[str, KeyVersion]:
        query = select(*records.c[KeyVersion._fields[:-1]], record_replacements.c.replaced).join(record_replacements)
        found: dict[str, KeyVersion] = {}
        for *fields, replaced in await self._connection.execute(query.where(self._readable, chosen)):
            version = found.get(fields[0]) or KeyVersion(*fields)
            found[version.id] = version._replace(replaces=(*version.replaces, replaced))
        return found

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

    async def read(self, scope: Scope, work: Callable[[Records], Coroutine[Any, Any, T]]) -> T:
        """Like `reading`, in one trip. The work may await nothing but its `Records`, and may run in another thread."""
        return await self._database.read_in_one_trip(lambda connection: work(Records(connection, scope)))

    async def write(self, scope: Scope, work: Callable[[Records], Coroutine[Any, Any, T]], *entities: str) -> T:
        """Like `writing`, for such work."""
        lanes = (lane(scope.workspace, entity) for entity in entities)
        return await self._database.write_in_one_trip(lambda connection: work(Records(connection, scope)), *lanes)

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
