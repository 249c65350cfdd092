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
from contextengine.store.database import batches, in_scope
from contextengine.store.documents.uses import passage_uses
from contextengine.store.plans import plans
from contextengine.store.results import results
from contextengine.store.tombstones import Tombstone, since, tombstones, work_began
from contextengine.store.traces.queries import trace_mentions, traces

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


def _trace_text(body: str) -> str:
    """A trace's attributes and errors. Its own keys are left out, or erasing `name` would delete every trace."""
    trace = json.loads(body)
    return "\n".join(_strings([[step["attributes"], step["error"]] for step in trace["spans"]]))


def _unescaped(text: str) -> str:
    """The text and its unescaped forms. In JSON a name may be escaped or follow a `\\n`, and JSON may be nested."""
    readings = [text]
    while len(readings) <= _JSON_WITHIN_JSON and _ESCAPES.search(readings[-1]):
        readings.append(_ESCAPES.sub(lambda match: json.loads(f'"{match[0]}"'), readings[-1]))
    return "\n".join(readings)


@dataclass(frozen=True)
class TextTable:
    """A table with `id`, `workspace` and `role`, and a text column that may mention what is erased."""

    table: Table
    column: str
    text_of: Callable[[str], str]
    began: Callable[[Json], float]
    """When the work that is inserting this row may have begun."""
    rows_at_once: int


# A plan's parts share an id, so all of them are deleted together.
PLANS = TextTable(plans, "body", _unescaped, lambda _: work_began(), 1)
_RESULTS = TextTable(results, "text", _unescaped, lambda _: work_began(), 1)
TEXT_TABLES = (
    TextTable(traces, "body", _trace_text, lambda row: row["started"], 500),
    _RESULTS,
    TextTable(tool_uses, "query", str, lambda _: time.time() - _ROUTE_TO_CALL_SECONDS, 500),
    TextTable(passage_uses, "query", str, lambda row: row["used"], 500),
    PLANS,
)


async def delete_mentions(
    connection: AsyncConnection, reach: Scope, ids: Collection[str], phrases: Sequence[str]
) -> None:
    """Deletes anyone's rows that cite one of these records, and the rows within `reach` that hold a phrase.

    Plans that only hold a phrase stay: they are somebody's work, so the caller says which may go.
    """
    for some in batches(ids):
        cited = (trace_mentions.c.kind == "record") & trace_mentions.c.value.in_(some)
        await connection.execute(delete(traces).where(traces.c.id.in_(select(trace_mentions.c.trace_id).where(cited))))
    if ids:
        for source in (_RESULTS, PLANS):
            await _delete_matching(
                connection, source, partial(_cites, ids), source.table.c.workspace == reach.workspace
            )
    for source in TEXT_TABLES:
        if source is not PLANS:
            await delete_holding(connection, source, phrases, in_scope(source.table, reach))


async def delete_holding(
    connection: AsyncConnection, source: TextTable, phrases: Sequence[str], *among: ColumnElement[bool]
) -> None:
    if lowered := _lowered(phrases):
        narrowed = _prefilter(source.table.c[source.column], lowered)
        await _delete_matching(connection, source, partial(_holds, lowered), *among, *narrowed)


async def delete_late_rows(source: TextTable, connection: AsyncConnection, inserted: Sequence[Json]) -> None:
    """Deletes, before their commit, the new rows that an erasure would have deleted had they been there."""
    began = {row["id"]: source.began(row) for row in inserted}
    for tombstone in await since(connection, min(began.values())):
        late = [id for id, moment in began.items() if moment <= tombstone.erased]
        reach = in_scope(source.table, Scope(tombstone.workspace, tombstone.role))
        for some in batches(late):
            among = source.table.c.id.in_(some)
            deleted = await _delete_matching(connection, source, partial(_cites, set(tombstone.record_ids)), among)
            deleted += await _delete_matching(connection, source, partial(_names, tombstone), among, reach)
            if deleted:  # a large row reaches the log before its transaction ends
                await connection.execute(update(tombstones).where(tombstones.c.id == tombstone.id).values(pending=True))


async def _delete_matching(
    connection: AsyncConnection, source: TextTable, matches: Callable[[str], bool], *conditions: ColumnElement[bool]
) -> int:
    table = source.table
    query = select(*table.c["id", source.column]).where(*conditions)
    ids = await _matching_ids(connection, query, source.text_of, matches, source.rows_at_once)
    for some in batches(ids):
        await connection.execute(delete(table).where(table.c.id.in_(some)))
    return len(ids)


async def ids_holding(
    connection: AsyncConnection, query: Select[Any, Any], phrases: Sequence[str], part: Callable[[str], str] = str
) -> list[str]:
    """The ids of the rows that hold a phrase. `query` selects an id and a text, of which only `part` is searched."""
    if not phrases:
        return []
    lowered = _lowered(phrases)
    narrowed = query.where(*_prefilter(query.selected_columns[1], lowered))
    return await _matching_ids(connection, narrowed, lambda text: _unescaped(part(text)), partial(_holds, lowered))


async def ids_citing(connection: AsyncConnection, query: Select[Any, Any], ids: Collection[str]) -> list[str]:
    return await _matching_ids(connection, query, str, partial(_cites, ids))


async def _matching_ids(
    connection: AsyncConnection,
    query: Select[Any, Any],
    text_of: Callable[[str], str],
    matches: Callable[[str], bool],
    rows_at_once: int = 50,
) -> list[str]:
    def matching(rows: Sequence[Any]) -> list[str]:
        return [id for id, text in rows if matches(unicodedata.normalize("NFC", text_of(text)))]

    ids: list[str] = []
    async with connection.stream(query) as rows:
        async for part in rows.partitions(rows_at_once):
            ids += await asyncio.to_thread(matching, part)
    return ids


def _lowered(phrases: Sequence[str]) -> list[str]:
    return [unicodedata.normalize("NFC", phrase).lower() for phrase in phrases]


def _prefilter(column: ColumnElement[str], phrases: Sequence[str]) -> list[ColumnElement[bool]]:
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
