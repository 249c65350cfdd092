"""Finds what was erased in the tables that are not memory's own: traces, stored results, plans and learned queries."""

import asyncio
import json
import re
import time
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, Select, Table, delete, or_, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from contextengine.core.payloads import Json
from contextengine.core.records import ID_PATTERN
from contextengine.core.scope import Scope
from contextengine.store.catalog.usage import tool_uses
from contextengine.store.documents.uses import passage_uses
from contextengine.store.plans import plans
from contextengine.store.records.tables import batches
from contextengine.store.results import results
from contextengine.store.tombstones import Tombstone, since, tombstones, work_began
from contextengine.store.traces.queries import in_scope, trace_mentions, traces

# Anywhere but inside a word of a script that spaces its words: `customer_42` is not in `customer_421`.
_LETTER = "[0-9a-z_\u00c0-\u052f]"
_EDGE = re.compile(f"(?!(?<={_LETTER}){_LETTER})")
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
_JSON_WITHIN_JSON = 4
_ASCII_WORD = re.compile("[0-9a-z_]+")
_ROUTE_TO_CALL_SECONDS = 3600


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _strings(part)


def _said_in_trace(body: str) -> str:
    """Without the trace's own keys and fields, so that an entity called `name` or `default` does not take them all."""
    trace = json.loads(body)
    return "\n".join(_strings([[step["attributes"], step["error"]] for step in trace["spans"]]))


def _said_in_result(text: str) -> str:
    """Much of it is JSON, where a name may be escaped or follow a `\\n`, and a string may hold JSON in its turn."""
    readings = [text]
    while len(readings) <= _JSON_WITHIN_JSON and _ESCAPES.search(readings[-1]):
        readings.append(_ESCAPES.sub(lambda match: json.loads(f'"{match[0]}"'), readings[-1]))
    return "\n".join(readings)


@dataclass(frozen=True)
class Holder:
    """A table with `id`, `workspace` and `role`, and a column that may name what is erased."""

    table: Table
    column: str
    said: Callable[[str], str]
    began: Callable[[Json], float]
    """When the work that is inserting this row may have begun."""
    rows_at_once: int


_PLANS = Holder(plans, "body", _said_in_result, lambda _: work_began(), 1)  # its parts share an id, so all of them go
HOLDERS = (
    Holder(traces, "body", _said_in_trace, lambda row: row["started"], 500),
    Holder(results, "text", _said_in_result, lambda _: work_began(), 1),
    Holder(tool_uses, "query", str, lambda _: time.time() - _ROUTE_TO_CALL_SECONDS, 500),
    Holder(passage_uses, "query", str, lambda row: row["used"], 500),
    _PLANS,
)


async def delete_mentions(
    connection: AsyncConnection, reach: Scope, ids: Collection[str], phrases: Sequence[str]
) -> None:
    """Deletes anyone's rows that cite one of these records, and the short-lived within reach that hold a phrase."""
    for some in batches(ids):
        cited = (trace_mentions.c.kind == "record") & trace_mentions.c.value.in_(some)
        await connection.execute(delete(traces).where(traces.c.id.in_(select(trace_mentions.c.trace_id).where(cited))))
    if ids:
        await _sweep(connection, HOLDERS[1], partial(_cites, ids), results.c.workspace == reach.workspace)
        await _sweep(connection, _PLANS, partial(_cites, ids), plans.c.workspace == reach.workspace)
    for holder in HOLDERS:
        if holder is not _PLANS:
            await _delete_holding(connection, holder, phrases, *in_scope(holder.table, reach))


async def delete_plans(connection: AsyncConnection, phrases: Sequence[str], *among: ColumnElement[bool]) -> None:
    """A plan is somebody's work, so the caller says whose may go."""
    await _delete_holding(connection, _PLANS, phrases, *among)


async def _delete_holding(
    connection: AsyncConnection, holder: Holder, phrases: Sequence[str], *among: ColumnElement[bool]
) -> None:
    if lowered := _lowered(phrases):
        likely = _likely(holder.table.c[holder.column], lowered)
        await _sweep(connection, holder, partial(_holds, lowered), *among, *likely)


async def delete_late(holder: Holder, connection: AsyncConnection, inserted: Sequence[Json]) -> None:
    """Takes back, before they are committed, the new rows that an erasure would have deleted had they been there."""
    began = {row["id"]: holder.began(row) for row in inserted}
    for tombstone in await since(connection, min(began.values())):
        late = [id for id, moment in began.items() if moment <= tombstone.erased]
        reach = list(in_scope(holder.table, Scope(tombstone.workspace, tombstone.role)))
        for some in batches(late):
            among, deleted = holder.table.c.id.in_(some), 0
            deleted += await _sweep(connection, holder, partial(_cites, set(tombstone.record_ids)), among)
            deleted += await _sweep(connection, holder, partial(_names, tombstone), among, *reach)
            if deleted:  # a large row reaches the log before its transaction ends
                await connection.execute(update(tombstones).where(tombstones.c.id == tombstone.id).values(pending=True))


async def _sweep(
    connection: AsyncConnection, holder: Holder, dooms: Callable[[str], bool], *conditions: ColumnElement[bool]
) -> int:
    table = holder.table
    query = select(*table.c["id", holder.column]).where(*conditions)
    doomed = await _judged(connection, query, holder.said, dooms, holder.rows_at_once)
    for some in batches(doomed):
        await connection.execute(delete(table).where(table.c.id.in_(some)))
    return len(doomed)


async def ids_holding(
    connection: AsyncConnection, query: Select[Any, Any], phrases: Sequence[str], part: Callable[[str], str] = str
) -> list[str]:
    """`query` gives an id and a text, of which only this `part` counts."""
    if not phrases:
        return []
    lowered = _lowered(phrases)
    likely = query.where(*_likely(query.selected_columns[1], lowered))
    return await _judged(connection, likely, lambda text: _said_in_result(part(text)), partial(_holds, lowered))


async def ids_citing(connection: AsyncConnection, query: Select[Any, Any], ids: Collection[str]) -> list[str]:
    return await _judged(connection, query, str, partial(_cites, ids))


async def _judged(
    connection: AsyncConnection,
    query: Select[Any, Any],
    said: Callable[[str], str],
    dooms: Callable[[str], bool],
    rows_at_once: int = 50,
) -> list[str]:
    def judge(rows: Sequence[Any]) -> list[str]:
        return [id for id, text in rows if dooms(unicodedata.normalize("NFC", said(text)))]

    doomed: list[str] = []
    async with connection.stream(query) as rows:
        async for part in rows.partitions(rows_at_once):
            doomed += await asyncio.to_thread(judge, part)
    return doomed


def _lowered(phrases: Sequence[str]) -> list[str]:
    return [unicodedata.normalize("NFC", phrase).lower() for phrase in phrases]


def _likely(column: ColumnElement[str], phrases: Sequence[str]) -> list[ColumnElement[bool]]:
    """Lets the database pass over most rows, by a part of each phrase that no escaping changes."""
    parts = [max(_ASCII_WORD.findall(phrase), key=len, default="")[:100] for phrase in phrases]
    return [or_(*(column.icontains(part, autoescape=True) for part in parts))] if all(parts) else []


def _cites(ids: Collection[str], text: str) -> bool:
    return any(match[0] in ids for match in ID_PATTERN.finditer(text))


def _holds(phrases: Sequence[str], text: str) -> bool:
    text = text.lower()
    return any(
        _EDGE.match(text, found.start()) and _EDGE.match(text, found.end())
        for phrase in phrases
        for found in re.finditer(re.escape(phrase), text)
    )


def _names(tombstone: Tombstone, text: str) -> bool:
    if (length := tombstone.name_length) is None:
        return False
    text = text.lower()
    starts = (edge.start() for edge in _EDGE.finditer(text))
    return any(_EDGE.match(text, at + length) and tombstone.is_name(text[at : at + length]) for at in starts)
