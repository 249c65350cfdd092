"""What an erasure reaches: the chosen records, those derived from them, and the rows that cite, name or quote them."""

import asyncio
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Table, or_, select
from sqlalchemy.ext.asyncio import AsyncConnection

from contextengine.core.records import TRANSCRIPT_KINDS, USER, Record
from contextengine.core.scope import Scope
from contextengine.store.database import batches, in_scope
from contextengine.store.erasure.mentions import (
    PASSAGE_USES,
    PLANS,
    RESULTS,
    TASK_STATES,
    TOOL_RESULTS,
    TOOL_USES,
    TRACES,
    TURN_TEXTS,
    TURNS,
    Search,
    TextTable,
)
from contextengine.store.erasure.sought import Citations, Name, Quotes
from contextengine.store.records.tables import readable, record_sources, records

_MIN_QUOTE_LENGTH = 8
"""A shorter text, such as "yes", may be in a trace or a result by chance."""
_MIN_SAID_LENGTH = 24
"""For the messages of a whole entity, among which are "thank you" and "go ahead"."""


@dataclass(frozen=True, slots=True)
class Found:
    records: dict[str, tuple[int, bool]]
    """By id: the `seq`, and whether the caller could read it."""
    rows: dict[Table, set[str]]
    """The ids to delete from other tables."""
    task_states: set[str]
    """The conversations whose task state is to be cleared."""


class Target:
    """An entity, or one `record` of it with its other versions."""

    def __init__(self, scope: Scope, entity: str, hidden_too: bool, record: Record | None = None) -> None:
        self.scope = scope
        self.entity = entity
        self.record = record
        self.reach = Scope(scope.workspace, None if hidden_too else scope.role)
        """Copies are followed into every entity, even from a turn that may name only its own."""
        self.name = Name(entity)
        self.quotes = Quotes()
        self._quoted: set[int] = set()
        chosen = records.c.entity == entity
        if record and record.key is not None:
            chosen &= (records.c.kind == record.kind) & (records.c.key == record.key)
        elif record:
            chosen = records.c.id == record.id
        self._chosen = readable(self.reach) & chosen

    async def read_new_texts(self, connection: AsyncConnection) -> bool:
        """Adds to `quotes` the chosen records that it lacks. Whether there were any."""
        new = set(await connection.scalars(select(records.c.seq).where(self._chosen))) - self._quoted
        for some in batches(sorted(new)):
            query = select(*records.c["kind", "text", "compressed"]).where(records.c.seq.in_(some))
            await asyncio.to_thread(self._add_quotes, (await connection.execute(query)).all())
        self._quoted |= new
        return bool(new)

    async def find(self, search: Search) -> Found:
        """Call `read_new_texts` first."""
        reach, name, quotes, whole = self.reach, self.name, self.quotes, self.record is None
        holders = await search.ids(TOOL_RESULTS, quotes, readable(reach), self._maybe_about(TOOL_RESULTS))
        if whole:
            holders = holders | await search.ids(TOOL_RESULTS, name, readable(reach))
        doomed = await self._with_derived(search.connection, holders)

        rows: dict[Table, set[str]] = {}

        async def take(source: TextTable, sought: Name | Quotes | None, *among: ColumnElement[bool]) -> None:
            found = await search.ids(source, sought, in_scope(source.table, reach), *among)
            rows.setdefault(source.table, set()).update(found)

        cited = Citations(doomed)
        for source in (RESULTS, PLANS, TURN_TEXTS):  # whoever's they are
            rows[source.table] = set(await search.ids(source, cited))
        for source in (TRACES, RESULTS, TOOL_USES, PASSAGE_USES):
            await take(source, quotes)
            await take(source, name)  # even for one record: such a row may be where it came from
        await take(PLANS, quotes, self._maybe_about(PLANS))
        # Every entity's turns may be shown the records of `user`.
        await take(TURN_TEXTS, quotes, *([self._maybe_about(TURN_TEXTS)] if whole and self.entity != USER else []))
        states = (in_scope(TASK_STATES.table, reach), self._maybe_about(TASK_STATES))
        task_states = await search.ids(TASK_STATES, quotes, *states)
        if whole:
            # A stored turn can name an entity only in the block ids that a caller's own Source chose.
            for source in (PLANS, TURN_TEXTS, TURNS):
                await take(source, name)
            await take(RESULTS, None, RESULTS.table.c.entity == self.entity)
            task_states = task_states | await search.ids(TASK_STATES, name, *states)
        return Found(doomed, rows, task_states)

    def _add_quotes(self, rows: Sequence[Any]) -> None:
        for kind, text, compressed in rows:
            is_said = self.record is None and kind in TRANSCRIPT_KINDS
            text = zlib.decompress(compressed).decode() if compressed else text or ""
            self.quotes.add(text, _MIN_SAID_LENGTH if is_said else _MIN_QUOTE_LENGTH)

    def _maybe_about(self, source: TextTable) -> ColumnElement[bool]:
        """The rows filed under this entity or under none. The same words in another entity's rows are its own."""
        return source.table.c.entity.in_([self.entity, USER])

    async def _with_derived(self, connection: AsyncConnection, also: Collection[str]) -> dict[str, tuple[int, bool]]:
        """The chosen records, these others, and all that were derived from any of them."""

        async def where(*conditions: ColumnElement[bool]) -> dict[str, tuple[int, bool]]:
            query = select(records.c.id, records.c.seq, readable(self.scope)).where(*conditions)
            return {id: (seq, seen) for id, seq, seen in await connection.execute(query)}

        in_workspace = records.c.workspace == self.scope.workspace
        # Another entity's handoff only points at its records, and holds nothing of them.
        holds = or_(records.c.kind != "handoff", records.c.entity == self.entity)
        fresh = await where(self._chosen)
        for some in batches(also):
            fresh |= await where(in_workspace, records.c.id.in_(some))
        doomed: dict[str, tuple[int, bool]] = {}
        while fresh:
            doomed |= fresh
            citing: set[int] = set()
            for some in batches(fresh):
                citing.update(
                    await connection.scalars(select(record_sources.c.seq).where(record_sources.c.source.in_(some)))
                )
            fresh = {}
            for seqs in batches(citing - {seq for seq, _ in doomed.values()}):
                fresh |= await where(in_workspace, holds, records.c.seq.in_(seqs))
        return doomed
