"""Stores, finds, sums and prunes traces. Each is stored whole, beside the columns that filters and reports read."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Double,
    ForeignKey,
    Index,
    Table,
    Text,
    case,
    cast,
    delete,
    func,
    insert,
    literal,
    or_,
    select,
    union_all,
    update,
)

from contextengine.core.payloads import Json, well_formed
from contextengine.core.scope import Scope
from contextengine.core.trace import Trace
from contextengine.store.database import Database, Store, in_scope, metadata, scoped_columns

TOKEN_KINDS = ("tools", "memory", "history", "results")
DEFINITION_COUNTS = ("direct", "direct_fresh", "proxied", "proxied_fresh", "answers")
COUNTS = (*TOKEN_KINDS, "other", "trimmed", *DEFINITION_COUNTS, "list_changes")
SAVING_PARTS = ("results", "rereads", "scripts", "additions")
"""What is left of a saving is that on definitions."""
_SAVING_COUNTS = tuple(f"{part}_saved{suffix}" for part in SAVING_PARTS for suffix in ("", "_fresh"))

traces = Table(
    "traces",
    metadata,
    *scoped_columns(),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("server", Text),
    Column("started", Double, nullable=False),
    Column("microseconds", BigInteger, nullable=False),
    Column("failed", Boolean, nullable=False),
    Column("followed", Boolean, nullable=False),  # a route, one of whose tools was then called
    Column("bytes", BigInteger, nullable=False),
    *(Column(name, BigInteger, nullable=False) for name in COUNTS),
    *(Column(name, BigInteger, nullable=False, server_default="0") for name in _SAVING_COUNTS),
    Column("query", Text),
    Column("body", Text, nullable=False),
    # Covering indexes, so that a report never reads a body.
    Index("traces_by_saving", "workspace", "started", "role", *_SAVING_COUNTS),
    Index("traces_by_time", "workspace", "started", "role", "bytes", *COUNTS),
    Index(
        "traces_by_name", "workspace", "kind", "server", "name", "started", "role", "microseconds", "failed", "followed"
    ),
)

# The records, entities and inner calls that a trace's spans name. Deleting the trace deletes these.
trace_mentions = Table(
    "trace_mentions",
    metadata,
    Column("trace_id", Text, ForeignKey("traces.id", ondelete="CASCADE"), primary_key=True),
    Column("kind", Text, primary_key=True),  # "record", "entity" or "tool"
    Column("value", Text, primary_key=True),
    Index("trace_mentions_by_value", "kind", "value"),
)

_ROWS_AT_ONCE = 100  # between two such slices, the event loop serves calls
_PRUNED_AT_ONCE = 1000
_ROW_OVERHEAD = 350  # bytes of plain columns and index entries
_NO_COUNTS = dict.fromkeys((*COUNTS, *_SAVING_COUNTS), 0)
# An attribute that JSON cannot hold is stored as its text, so that it does not fail the whole batch.
serialize = json.JSONEncoder(separators=(",", ":"), default=str, check_circular=False, skipkeys=True).encode
_column = traces.c
_ID_START = re.compile(r"[0-9a-fA-F]{6,32}")  # shorter ones are often words, such as "add"


@dataclass(frozen=True)
class TraceFilter:
    """Which traces to read. A role reads only its own."""

    scope: Scope
    since: float | None = None
    id: str | None = None
    """The start of an id."""
    kind: str | None = None
    server: str | None = None
    text: str | None = None
    """Part of the name or of the query, in any case, or the start of the id."""
    failed: bool = False
    unfollowed: bool = False
    slower_than: float | None = None
    until: float | None = None
    """Those that started before this."""
    name: str | None = None
    client: str | None = None
    tokens: str | None = None
    """Those that put this kind of tokens in the context."""
    purpose: str | None = None
    """Those in which the engine called a model for this."""

    def conditions(self) -> Iterator[ColumnElement[bool]]:
        column = traces.c
        yield in_scope(traces, self.scope)
        if self.since is not None:
            yield column.started >= self.since
        if self.until is not None:
            yield column.started < self.until
        if self.id is not None:
            yield _id_starts(self.id)
        for field, value in ((column.kind, self.kind), (column.server, self.server), (column.name, self.name)):
            if value is not None:
                yield field == well_formed(value)
        if self.text is not None:
            part = well_formed(self.text)
            places = [field.icontains(part, autoescape=True) for field in (column.name, column.query)]
            places.append((column.failed | (column.kind == "stderr")) & column.body.icontains(part, autoescape=True))
            yield or_(*places, _id_starts(part)) if _ID_START.fullmatch(part) else or_(*places)
        if self.failed:
            yield column.failed
        if self.unfollowed:
            yield (column.kind == "route") & ~column.followed
        if self.slower_than is not None:
            yield column.microseconds >= round(self.slower_than * 1e6, 3)  # 0.000123 * 1e6 is not 123
        if self.tokens is not None:
            yield column[self.tokens] > 0
        # These have no column. Quotes within a body's strings are escaped, so no text can pose as a field.
        if self.client is not None:
            yield column.body.contains(f'}},"client":{serialize(self.client)},"connection":', autoescape=True)
        if self.purpose is not None:
            yield column.body.contains(f'"purpose":{serialize(self.purpose)}', autoescape=True)


def _id_starts(text: str) -> ColumnElement[bool]:
    start = well_formed(text).strip().lower()
    return _column.id.between(start, f"{start}g")  # "g" sorts after every hex digit


class TraceStore(Store):
    """Writes, finds and prunes traces."""

    async def write(self, batch: Sequence[Trace]) -> None:
        async with self._database.write("traces") as connection:
            for start in range(0, len(batch), _ROWS_AT_ONCE):
                part = batch[start : start + _ROWS_AT_ONCE]
                await connection.execute(insert(traces), [_row(trace) for trace in part])
                if mentions := [row for trace in part for row in _mentions(trace)]:
                    await connection.execute(insert(trace_mentions), mentions)
                if routes := {trace.route for trace in part if trace.route}:
                    followed = update(traces).where(traces.c.id.in_(routes), ~traces.c.followed)
                    await connection.execute(followed.values(followed=True))

    async def latest(self, scope: Scope, limit: int) -> list[Json]:
        return await self.find(TraceFilter(scope), limit)

    async def find(self, selection: TraceFilter, limit: int, skip: int = 0) -> list[Json]:
        """Newest first."""
        order = (_column.started.desc(), _column.id)  # the id, so that pages agree on traces of the same instant
        ids = select(_column.id).where(*selection.conditions()).order_by(*order).limit(limit).offset(skip)
        query = select(_column.body).where(_column.id.in_(ids)).order_by(*order)
        return [json.loads(body) for body in await self._database.scalars(query)]

    async def count(self, selection: TraceFilter) -> int:
        [found] = await self._database.scalars(select(func.count()).select_from(traces).where(*selection.conditions()))
        return int(found)

    async def prune(self, workspace: str, before: float, max_bytes: float) -> None:
        """Deletes the oldest traces until none is too old and the rest fit, a few at a time, as others also write."""
        own = _column.workspace == workspace
        oldest = select(_column.id, _column.started, _column.bytes).where(own).order_by(_column.started)
        async with self._database.job(f"pruning {workspace}"):  # two at once would each take the whole excess
            [size] = await self._database.scalars(select(func.sum(_column.bytes)).where(own))
            excess = (size or 0) - max_bytes
            while True:
                ids = []
                candidates = oldest if excess > 0 else oldest.where(_column.started < before)
                for row in await self._database.rows(candidates.limit(_PRUNED_AT_ONCE)):
                    if excess > 0 or row.started < before:
                        ids.append(row.id)
                        excess -= row.bytes
                if not ids:
                    return
                await self._database.execute(delete(traces).where(_column.id.in_(ids)), "traces")


def _row(trace: Trace) -> Json:
    root = trace.root
    about, body = root.attributes, serialize(trace.as_json())
    row: Json = {
        **_NO_COUNTS,
        "id": trace.id,
        "workspace": trace.scope.workspace,
        "role": trace.scope.role,
        "kind": trace.kind,
        "name": well_formed(trace.name),
        "server": _text(trace.name if trace.kind == "server" else about.get("server")),
        "started": root.started,
        "microseconds": round(root.seconds * 1e6),
        "failed": root.error is not None,
        "followed": False,
        "bytes": len(body) + _ROW_OVERHEAD,
        "list_changes": int(about.get("list_changed") is True),
        "query": _text(about.get("query")),
        "body": body,
    }
    for kind, tokens in trace.tokens.items():
        row[kind if kind in TOKEN_KINDS else "other"] += tokens
    if trace.definitions:
        for name in (*DEFINITION_COUNTS, *_SAVING_COUNTS):
            row[name] = trace.definitions.get(name, 0)
    for step in trace.spans:
        whole, shown = step.attributes.get("original_tokens"), step.attributes.get("result_tokens")
        if isinstance(whole, int) and isinstance(shown, int):
            row["trimmed"] += max(whole - shown, 0)
    return row


def _mentions(trace: Trace) -> list[Json]:
    named = {("tool", well_formed(name)) for name in trace.inner_calls}
    for step in trace.spans:
        if isinstance(ids := step.attributes.get("record_ids"), (list, tuple)):
            named.update(("record", well_formed(str(record))) for record in ids)
        if entity := _text(step.attributes.get("entity")):
            named.add(("entity", entity))
    return [{"trace_id": trace.id, "kind": kind, "value": value} for kind, value in named]


def _text(value: object) -> str | None:
    return well_formed(value) if isinstance(value, str) else None


class TraceGroup(NamedTuple):
    """The traces of one kind, server and name."""

    kind: str
    server: str | None
    name: str
    failures: int
    followed: int
    last: float
    last_failure: float | None
    microseconds: list[int]
    """How long each took, in ascending order."""


class TraceTotals:
    """Sums over one scope's traces. Each query reads one covering index and no body, which keeps a report quick."""

    def __init__(self, database: Database, scope: Scope, since: float | None) -> None:
        self._database = database
        self._scope = scope
        self._since = since or 0
        self._where = list(TraceFilter(scope, since).conditions())

    async def period(self) -> tuple[float, float] | None:
        """When the first and the last trace started."""
        times = select(_column.started).where(*self._where).limit(1)
        first = await self._database.scalars(times.order_by(_column.started))
        last = await self._database.scalars(times.order_by(_column.started.desc()))
        return (first[0], last[0]) if first and last else None

    async def over_time(self, starts: range) -> list[dict[str, int]]:
        """The sum of every count in each stretch of time. A range scan each, since grouping would sort every row."""
        sums = select(*(func.sum(_column[name]) for name in COUNTS))
        # One lower bound each: given two, the planner may scan from the earlier.
        stretches = (
            sums.add_columns(literal(start)).where(
                *TraceFilter(self._scope, max(start, self._since)).conditions(), _column.started < start + starts.step
            )
            for start in starts
        )
        rows = await self._database.rows(union_all(*stretches))
        found = {start: [int(total or 0) for total in totals] for *totals, start in rows}
        return [{"start": start, **dict(zip(COUNTS, found[start], strict=True))} for start in starts]

    async def saving_parts(self) -> dict[str, int]:
        sums = select(*(func.sum(_column[name]) for name in _SAVING_COUNTS))
        [totals] = await self._database.rows(sums.where(*self._where))
        return {name: int(total or 0) for name, total in zip(_SAVING_COUNTS, totals, strict=True)}

    async def groups(self) -> list[TraceGroup]:
        keys = (_column.kind, _column.server, _column.name)
        query = select(
            *keys,
            func.count().filter(_column.failed),
            func.count().filter(_column.followed),
            func.max(_column.started),
            func.max(case((_column.failed, _column.started))),
            func.aggregate_strings(cast(_column.microseconds, Text), ","),  # a row each would cost ten times more
        )
        rows = await self._database.rows(query.where(*self._where).group_by(*keys))
        return [TraceGroup._make([*row, sorted(json.loads(f"[{times}]"))]) for *row, times in rows]

    async def inner_calls(self) -> set[str]:
        """The tools that were called as a step of another trace."""
        mention = trace_mentions.c
        selected = select(_column.id).where(_column.id == mention.trace_id, *self._where).exists()
        query = select(mention.value).where(mention.kind == "tool", selected).distinct()
        return set(await self._database.scalars(query))

    async def unfollowed_routes(self, limit: int) -> list[float]:
        """The start times of the latest routes that no call followed."""
        routes = select(_column.started).where(*self._where, _column.kind == "route", ~_column.followed)
        # Sorting by an expression keeps the planner off the index by time, through which it would read every row.
        return await self._database.scalars(routes.order_by(-_column.started).limit(limit))

    async def started_at(self, times: Collection[float]) -> list[Json]:
        """The whole traces behind times that the other queries gave, newest first."""
        query = select(_column.body).where(*self._where, _column.started.in_(times)).order_by(_column.started.desc())
        return [json.loads(body) for body in await self._database.scalars(query)]
