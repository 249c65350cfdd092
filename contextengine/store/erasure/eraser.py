"""Erasure: a search without the lock, one transaction that deletes all it found, and then a scrub of the files."""

import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy import bindparam, delete, or_, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from contextengine.core.errors import StoreError
from contextengine.core.records import Record, includes
from contextengine.core.scope import Scope
from contextengine.store.database import Database, batches, in_scope
from contextengine.store.erasure.mentions import (
    ROUTE_TO_CALL_SECONDS,
    WORK_BEGAN,
    Search,
    delete_ids,
    delete_late_rows,
)
from contextengine.store.erasure.sought import Quotes
from contextengine.store.erasure.targets import Found, Target
from contextengine.store.plans import plans
from contextengine.store.records.queries import Records
from contextengine.store.records.tables import readable, record_links, records
from contextengine.store.tombstones import add_tombstone, drop_old, set_erased_time, since, tombstones
from contextengine.store.traces.queries import trace_mentions, traces
from contextengine.store.turns.tables import SUMMARY, SUMMARY_BLOCK, conversations, turn_texts

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 2.0
_CACHE_KIB = 128 * 1024


async def _close_the_gap(stored: Records, erased: Record) -> None:
    """What replaced the erased note now replaces what that did, which would otherwise be current again."""
    versions = await stored.versions([erased.entity]) if erased.replaces else []
    for later in await stored.get([version.id for version in versions if erased.id in version.replaces]):
        if includes(erased.visibility, later.visibility):
            replaces = [id for id in dict.fromkeys([*later.replaces, *erased.replaces]) if id != erased.id]
            await stored.set_replaced(replace(later, details={**later.details, "replaces": replaces}))


@dataclass(frozen=True, slots=True)
class Erased:
    records: int
    """Only those that the caller could read are counted."""
    pending: bool
    """On SQLite: the rows are deleted, but a reader or a full disk keeps their text in the files for now."""
    hidden_too: bool
    """Whether the erasure reached what the caller cannot read."""
    logical: bool
    """On PostgreSQL: the rows are deleted, but the server may keep their bytes for a time."""


class Erasure:
    """Erases an entity or a record, with everything that was derived from it or quotes it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._quotes: dict[str, Quotes] = {}
        """By tombstone. They are never stored, because a text can be guessed from hashes of its first words."""
        for source in WORK_BEGAN:
            database.check_inserts(source.table, partial(delete_late_rows, source, self._quotes))

    async def entity(self, scope: Scope, entity: str, *, hidden_too: bool) -> Erased:
        return await self._erase(Target(scope, entity, hidden_too), hidden_too)

    async def record(self, scope: Scope, id: str, *, hidden_too: bool) -> Erased | None:
        """With its other versions. None if the caller can read no such record."""
        async with self._database.read() as connection:
            found = await Records(connection, scope).get([id])
        return await self._erase(Target(scope, found[0].entity, hidden_too, found[0]), hidden_too) if found else None

    async def finish_pending(self) -> None:
        """Scrubs the files for any process's erasure that was held up, if nothing is in the way now."""
        await self._scrub(time.time() - _PATIENCE_SECONDS, 0)

    async def _erase(self, target: Target, hidden_too: bool) -> Erased:
        search = await self._search(target)
        async with self._database.read() as connection:
            has_grown = await target.read_new_texts(connection)
        if has_grown:  # only once, or a steady writer would hold the erasure off
            search = await self._search(target)
        async with self._database.write() as connection, _large_cache(connection):
            await target.read_new_texts(connection)
            found = await target.find(Search(connection, target.scope.workspace, search))
            await _delete(connection, target, found)
            tombstone = await add_tombstone(connection, target.reach, target.entity, found.records, target.name.text)
            target.quotes.forget_texts()
            self._quotes[tombstone] = target.quotes
        count = sum(seen for _, seen in found.records.values())
        scrubbed = await self._finish(tombstone)
        return Erased(count, pending=not scrubbed, hidden_too=hidden_too, logical=self._database.on_server)

    async def _search(self, target: Target) -> Search:
        async with self._database.snapshot() as connection:
            search = Search(connection, target.scope.workspace)
            await target.read_new_texts(connection)
            await target.find(search)
        return search

    async def _finish(self, tombstone: str) -> bool:
        """The rows are deleted, so what fails from here on is left to `finish_pending`."""
        try:
            async with self._database.write() as connection:
                await set_erased_time(connection, tombstone)
            return await self._scrub(time.time(), _PATIENCE_SECONDS)
        except StoreError as error:
            log.warning("An erasure is pending: %s", error)
            return False

    async def _scrub(self, erased_by: float, patience: float) -> bool:
        query = select(tombstones.c.id).where(tombstones.c.pending, tombstones.c.erased <= erased_by)
        waiting = await self._database.scalars(query)
        if not waiting:
            return True
        if not await self._database.scrub(patience):
            return False
        async with self._database.write() as connection:
            for some in batches(waiting):
                await connection.execute(update(tombstones).where(tombstones.c.id.in_(some)).values(pending=False))
        return True

    async def drop_old_tombstones(self) -> None:
        async with self._database.write() as connection:
            await drop_old(connection)
            recent = await since(connection, time.time() - ROUTE_TO_CALL_SECONDS)
            for id in self._quotes.keys() - {tombstone.id for tombstone in recent}:
                del self._quotes[id]


@asynccontextmanager
async def _large_cache(connection: AsyncConnection) -> AsyncIterator[None]:
    """With its usual cache, SQLite would write an index's page out again for nearly every entry deleted from it."""
    if connection.dialect.name != "sqlite":
        yield
        return
    usual = (await connection.exec_driver_sql("PRAGMA cache_size")).scalar()
    await connection.exec_driver_sql(f"PRAGMA cache_size=-{_CACHE_KIB}")
    try:
        yield
    finally:
        if not connection.invalidated:
            await connection.exec_driver_sql(f"PRAGMA cache_size={usual}")


async def _delete(connection: AsyncConnection, target: Target, found: Found) -> None:
    workspace, entity, reach = target.scope.workspace, target.entity, target.reach
    if target.record:
        stored = Records(connection, Scope(workspace))
        for current in await stored.get([target.record.id]):
            await _close_the_gap(stored, current)
    else:
        for table in (conversations, turn_texts, plans):
            await connection.execute(delete(table).where(in_scope(table, reach), table.c.entity == entity))
    if found.records:
        # In one statement, because SQLite copies each page that a statement changes to a journal.
        seqs = sorted(seq for seq, _ in found.records.values())
        await connection.execute(delete(records).where(records.c.seq.in_(bindparam(None, seqs, literal_execute=True))))
        # All the entity's summaries go, since a summary does not say where its words came from.
        summaries = (turn_texts.c.entity == entity, turn_texts.c.kind.in_([SUMMARY, SUMMARY_BLOCK]))
        await connection.execute(delete(turn_texts).where(turn_texts.c.workspace == workspace, *summaries))
    if not target.record:
        named = or_(record_links.c.subject == entity, record_links.c.object == entity)
        within_reach = record_links.c.seq.in_(select(records.c.seq).where(readable(reach)))
        await connection.execute(delete(record_links).where(named, within_reach))
    for some in batches(found.records):
        cited = (trace_mentions.c.kind == "record") & trace_mentions.c.value.in_(some)
        await connection.execute(delete(traces).where(traces.c.id.in_(select(trace_mentions.c.trace_id).where(cited))))
    for table, ids in found.rows.items():
        await delete_ids(connection, table, ids)
    for some in batches(found.task_states):
        await connection.execute(update(conversations).where(conversations.c.id.in_(some)).values(task_state=""))
