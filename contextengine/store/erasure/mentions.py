"""Finds what is erased in the texts of other rows: traces, stored results, plans, learned queries and turns."""

import asyncio
import json
import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Table, Text, cast, delete, or_, select, true, update
from sqlalchemy.ext.asyncio import AsyncConnection

from contextengine.core.payloads import Json
from contextengine.core.records import EVIDENCE
from contextengine.core.scope import Scope
from contextengine.store.catalog.usage import tool_uses
from contextengine.store.database import batches, in_scope
from contextengine.store.documents.uses import passage_uses
from contextengine.store.erasure.sought import Citations, HashedName, Quotes, Sought
from contextengine.store.plans import plans
from contextengine.store.records.tables import records
from contextengine.store.results import results
from contextengine.store.tombstones import since, tombstones, work_began
from contextengine.store.traces.queries import traces
from contextengine.store.turns.tables import conversations, turn_texts, turns

_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
_JSON_WITHIN_JSON = 4
ROUTE_TO_CALL_SECONDS = 3600


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _strings(part)


def _trace_text(body: str) -> str:
    """A trace's attributes and errors. Its own keys are left out, or erasing `spans` would delete every trace."""
    trace = json.loads(body)
    return "\n".join(_strings([[step["attributes"], step["error"]] for step in trace["spans"]]))


def _tool_result_text(details: str) -> str:
    """Nothing for a document, which an erasure leaves."""
    held = json.loads(details)
    return "\n".join([held["content"], *held.get("entities", ())]) if held.get("kind") == "tool_result" else ""


def _unescaped(text: str) -> str:
    """The text and its unescaped forms. In JSON a name may be escaped or follow a `\\n`, and JSON may be nested."""
    readings = [text]
    while len(readings) <= _JSON_WITHIN_JSON and _ESCAPES.search(readings[-1]):
        readings.append(_ESCAPES.sub(lambda match: json.loads(f'"{match[0]}"'), readings[-1]))
    return "\n".join(readings)


@dataclass(frozen=True, eq=False)
class TextTable:
    """A table with `id` and `workspace`, and a text column that may mention what is erased."""

    table: Table
    column: ColumnElement[str]
    version: tuple[str, ...] = ()
    """The columns that change whenever a row's text does."""
    text_of: Callable[[str], str] = str
    rows_at_once: int = 50
    only: ColumnElement[bool] = true()  # noqa: RUF009 - a constant


TRACES = TextTable(traces, traces.c.body, text_of=_trace_text, rows_at_once=500)
RESULTS = TextTable(results, results.c.text, ("created",), rows_at_once=1)
TOOL_USES = TextTable(tool_uses, tool_uses.c.query, ("query",), rows_at_once=500)
PASSAGE_USES = TextTable(passage_uses, passage_uses.c.query, ("query",), rows_at_once=500)
# A plan's parts share an id, so all of them are deleted together.
PLANS = TextTable(plans, plans.c.body, ("part", "written"), rows_at_once=1)
TURNS = TextTable(turns, turns.c.names)
TURN_TEXTS = TextTable(turn_texts, turn_texts.c.body, ("used",))
TASK_STATES = TextTable(conversations, conversations.c.task_state, ("task_state",))
TOOL_RESULTS = TextTable(
    records, cast(records.c.details, Text), text_of=_tool_result_text, only=records.c.kind == EVIDENCE
)

WORK_BEGAN: dict[TextTable, Callable[[Json], float]] = {
    TRACES: lambda row: row["started"],
    RESULTS: lambda _: work_began(),
    TOOL_USES: lambda _: time.time() - ROUTE_TO_CALL_SECONDS,
    PASSAGE_USES: lambda row: row["used"],
    PLANS: lambda _: work_began(),
}
"""The tables whose rows may come late, and when the work that is inserting a row may have begun."""


class Search:
    """A search of one workspace, in one transaction.

    Given an `earlier` one, it reads only the rows written since. So the long search needs no lock, and the one that
    holds the lock is short.
    """

    def __init__(self, connection: AsyncConnection, workspace: str, earlier: "Search | None" = None) -> None:
        self.connection = connection
        self._workspace = workspace
        self._earlier = earlier
        self._versions: dict[TextTable, set[tuple[Any, ...]]] = {}
        self._found: dict[tuple[TextTable, type], set[str]] = {}

    async def ids(self, source: TextTable, sought: Sought | None, *among: ColumnElement[bool]) -> set[str]:
        """Of the rows that hold what is sought; with None, of all. Ask once for each table and kind of `sought`."""
        if sought is not None and not sought:
            return set()
        table, question = source.table, (source, type(sought))
        rows = (table.c.workspace == self._workspace, source.only)
        if source not in self._versions:
            listed = await self.connection.execute(select(table.c.id, *table.c[source.version]).where(*rows))
            self._versions[source] = set(map(tuple, listed))
        if self._earlier is None or question not in self._earlier._found:
            found = await _matching(self.connection, source, sought, *rows, *among)
        else:
            written = {row[0] for row in self._versions[source] - self._earlier._versions[source]}
            found = self._earlier._found[question] - written
            for some in batches(written):
                found |= await _matching(self.connection, source, sought, table.c.id.in_(some), *rows, *among)
        self._found[question] = found
        return found


async def delete_late_rows(
    source: TextTable, quotes: Mapping[str, Quotes], connection: AsyncConnection, inserted: Sequence[Json]
) -> None:
    """Deletes, before their commit, the new rows that an erasure would have deleted had they been there.

    `quotes` are those of this process's erasures, by tombstone.
    """
    began = {row["id"]: WORK_BEGAN[source](row) for row in inserted}
    for tombstone in await since(connection, min(began.values())):
        late = [id for id, moment in began.items() if moment <= tombstone.erased]
        reach = in_scope(source.table, Scope(tombstone.workspace, tombstone.role))
        found: set[str] = set()
        for some in batches(late):
            among = source.table.c.id.in_(some)
            if cited := Citations(tombstone.record_ids):
                found |= await _matching(connection, source, cited, among)
            if name := HashedName(tombstone):
                found |= await _matching(connection, source, name, among, reach)
            if source is not PLANS and (quoted := quotes.get(tombstone.id)):  # a plan may be another entity's work
                found |= await _matching(connection, source, quoted, among, reach)
        if found:  # a large row reaches the log before its transaction ends
            await delete_ids(connection, source.table, found)
            await connection.execute(update(tombstones).where(tombstones.c.id == tombstone.id).values(pending=True))


async def delete_ids(connection: AsyncConnection, table: Table, ids: Collection[str]) -> None:
    for some in batches(ids):
        await connection.execute(delete(table).where(table.c.id.in_(some)))


async def _matching(
    connection: AsyncConnection, source: TextTable, sought: Sought | None, *among: ColumnElement[bool]
) -> set[str]:
    query = select(source.table.c.id).where(*among)
    if sought is None:
        return set(await connection.scalars(query))
    if hints := sought.hints():  # lets the database pass over most rows
        query = query.where(or_(*(source.column.icontains(hint, autoescape=True) for hint in hints)))

    def holding(rows: Sequence[Any]) -> list[str]:
        texts = ((id, source.text_of(text)) for id, text in rows)
        return [id for id, text in texts if sought.is_in(text if isinstance(sought, Citations) else _unescaped(text))]

    ids: set[str] = set()
    async with connection.stream(query.add_columns(source.column)) as rows:
        async for part in rows.partitions(source.rows_at_once):
            ids.update(await asyncio.to_thread(holding, part))
    return ids
