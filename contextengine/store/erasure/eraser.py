"""Erasure: one transaction takes the records and all that came of them, and then the files are scrubbed."""

import json
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

from sqlalchemy import ColumnElement, Table, Text, and_, cast, delete, or_, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from contextengine.core.records import EVIDENCE, USER
from contextengine.core.scope import Scope
from contextengine.store.database import Database, batches, in_scope
from contextengine.store.erasure.mentions import (
    PLANS,
    TEXT_TABLES,
    delete_holding,
    delete_late_rows,
    delete_mentions,
    ids_citing,
    ids_holding,
)
from contextengine.store.plans import plans
from contextengine.store.records.queries import Records
from contextengine.store.records.tables import readable, record_links, record_sources, records
from contextengine.store.tombstones import add_tombstone, drop_old, set_erased_time, tombstones
from contextengine.store.turns.tables import SUMMARY, SUMMARY_BLOCK, conversations, turn_texts, turns

_MIN_PHRASE_LENGTH = 8
"""A shorter text, such as "yes", may be in a trace or a result by chance."""
_VERSIONS_SOUGHT = 100
_PATIENCE_SECONDS = 2.0


def _name_phrases(entity: str) -> list[str]:
    """The phrases that name an entity. `user` has none, because that word is in too many texts."""
    return [] if entity == USER else [entity]


def _maybe_about(table: Table, entity: str) -> ColumnElement[bool]:
    """The rows filed under this entity or under none. The same words in another entity's rows are its own."""
    return table.c.entity.in_([entity, USER])


async def _quoting_results(
    connection: AsyncConnection, reach: Scope, phrases: Sequence[str], *among: ColumnElement[bool]
) -> list[str]:
    """The stored tool results that hold a phrase, whichever entity they are filed under. Documents stay."""

    def result(details: str) -> str:
        held = json.loads(details)
        return "\n".join([held["content"], *held.get("entities", ())]) if held.get("kind") == "tool_result" else ""

    query = select(records.c.id, cast(records.c.details, Text)).where(readable(reach), records.c.kind == EVIDENCE)
    return await ids_holding(connection, query.where(*among), phrases, result)


async def _erase_turns_of(connection: AsyncConnection, reach: Scope, entity: str) -> None:
    for table in (conversations, turn_texts):
        await connection.execute(delete(table).where(in_scope(table, reach), table.c.entity == entity))
    # A stored turn can name an entity only in the block ids that a caller's own Source chose.
    query = select(*turns.c["id", "names"]).where(in_scope(turns, reach))
    for some in batches(await ids_holding(connection, query, _name_phrases(entity))):
        await connection.execute(delete(turns).where(turns.c.id.in_(some)))


async def _erase_copies(
    connection: AsyncConnection, reach: Scope, entity: str, ids: Collection[str], phrases: Sequence[str]
) -> None:
    """Deletes the turn texts that quote or cite what is erased, and clears the task states that quote it.

    All the entity's summaries go too, since a summary does not say where its words came from.
    """
    texts, in_workspace = select(*turn_texts.c["id", "body"]), turn_texts.c.workspace == reach.workspace
    to_delete = await ids_holding(connection, texts.where(in_scope(turn_texts, reach)), phrases)
    if ids:
        to_delete += await ids_citing(connection, texts.where(in_workspace), ids)
        summaries = (turn_texts.c.entity == entity, turn_texts.c.kind.in_([SUMMARY, SUMMARY_BLOCK]))
        await connection.execute(delete(turn_texts).where(in_workspace, *summaries))
    for some in batches(to_delete):
        await connection.execute(delete(turn_texts).where(turn_texts.c.id.in_(some)))
    states = select(*conversations.c["id", "task_state"])
    states = states.where(in_scope(conversations, reach), _maybe_about(conversations, entity))
    for some in batches(await ids_holding(connection, states, phrases)):
        await connection.execute(update(conversations).where(conversations.c.id.in_(some)).values(task_state=""))


@dataclass(frozen=True, slots=True)
class Erased:
    records: int
    """Only those that the caller could read are counted."""
    pending: bool
    """On SQLite: another reader keeps the erased text in the files until it is done."""
    hidden_too: bool
    """Whether the erasure reached what the caller cannot read."""
    logical: bool
    """On PostgreSQL: the rows are deleted, but the server may keep their bytes for a time."""


class Erasure:
    """Erases an entity or a record, with everything that was derived from it or quotes it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        for source in TEXT_TABLES:
            database.check_inserts(source.table, partial(delete_late_rows, source))

    async def entity(self, scope: Scope, entity: str, *, hidden_too: bool) -> Erased:
        reach = Scope(scope.workspace) if hidden_too else scope
        async with self._database.write() as connection:
            quoting = await _quoting_results(connection, reach, _name_phrases(entity))
            ids, count = await _delete(
                connection, scope, readable(reach) & (records.c.entity == entity), entity, quoting
            )
            await _erase_turns_of(connection, reach, entity)
            await _erase_copies(connection, reach, entity, ids, _name_phrases(entity))
            named = or_(record_links.c.subject == entity, record_links.c.object == entity)
            within_reach = record_links.c.seq.in_(select(records.c.seq).where(readable(reach)))
            await connection.execute(delete(record_links).where(named, within_reach))
            await connection.execute(delete(plans).where(plans.c.entity == entity, in_scope(plans, reach)))
            await delete_holding(connection, PLANS, _name_phrases(entity), in_scope(plans, reach))
            await delete_mentions(connection, reach, ids, [entity])
            tombstone = await add_tombstone(connection, reach, entity, ids, entity.lower())
        return await self._finish(tombstone, count, hidden_too)

    async def record(self, scope: Scope, id: str, *, hidden_too: bool) -> Erased | None:
        """With its other versions. None if the caller can read no such record."""
        reach = Scope(scope.workspace) if hidden_too else scope
        async with self._database.write() as connection:
            found = await Records(connection, scope).get([id])
            if not found:
                return None
            entity, kind, key = found[0].entity, found[0].kind, found[0].key
            chosen = records.c.id == id
            if key is not None:
                chosen = and_(records.c.entity == entity, records.c.kind == kind, records.c.key == key)
                found = await Records(connection, reach).find(entity=entity, kind=kind, key=key)
            texts = [record.text for record in found[-_VERSIONS_SOUGHT:] if len(record.text) >= _MIN_PHRASE_LENGTH]
            quoting = await _quoting_results(connection, reach, texts, _maybe_about(records, entity))
            ids, count = await _delete(connection, scope, and_(readable(reach), chosen), entity, quoting)
            await _erase_copies(connection, reach, entity, ids, texts)
            await delete_holding(connection, PLANS, texts, in_scope(plans, reach), _maybe_about(plans, entity))
            # A row that names the entity may be where the record came from. But `user` is in too many texts.
            name = None if entity == USER else entity.lower()
            await delete_mentions(connection, reach, ids, [*texts, name] if name else texts)
            tombstone = await add_tombstone(connection, reach, entity, ids, name)
        return await self._finish(tombstone, count, hidden_too)

    async def finish_pending(self) -> None:
        """Scrubs the files for any process's erasure that a reader held up, if nothing is in the way now."""
        await self._scrub(time.time() - _PATIENCE_SECONDS, 0)

    async def _finish(self, tombstone: str, count: int, hidden_too: bool) -> Erased:
        async with self._database.write() as connection:
            await set_erased_time(connection, tombstone)
        scrubbed = await self._scrub(time.time(), _PATIENCE_SECONDS)
        return Erased(count, pending=not scrubbed, hidden_too=hidden_too, logical=self._database.on_server)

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


async def _delete(
    connection: AsyncConnection, scope: Scope, chosen: ColumnElement[bool], entity: str, also: list[str]
) -> tuple[set[str], int]:
    """Deletes the chosen records and those derived from them. Gives their ids, and how many the caller could read."""
    query = select(records.c.id, readable(scope))
    # Another entity's handoff only points at its records, and holds nothing of them.
    derived = query.where(
        records.c.workspace == scope.workspace, or_(records.c.kind != "handoff", records.c.entity == entity)
    )
    to_delete: dict[str, bool] = {}
    fresh: dict[str, bool] = dict((await connection.execute(query.where(chosen))).all())
    for some in batches(also):
        fresh.update((await connection.execute(derived.where(records.c.id.in_(some)))).all())
    while fresh:
        to_delete |= fresh
        fresh = {
            id: seen
            for some in batches(fresh)
            for id, seen in await connection.execute(derived.where(_cites(some)))
            if id not in to_delete
        }
    for some in batches(to_delete):
        await connection.execute(delete(records).where(records.c.workspace == scope.workspace, records.c.id.in_(some)))
    return set(to_delete), sum(to_delete.values())


def _cites(ids: list[str]) -> ColumnElement[bool]:
    return records.c.seq.in_(select(record_sources.c.seq).where(record_sources.c.source.in_(ids)))
