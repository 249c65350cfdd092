"""Finished traces: each one whole, beside the plain columns that filters, reports and erasure read."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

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
    delete,
    func,
    insert,
    or_,
    select,
    update,
)

from contextengine.core.payloads import Json, well_formed
from contextengine.core.scope import Scope
from contextengine.core.trace import Trace
from contextengine.store.database import Database, metadata

TOKEN_KINDS = ("tools", "memory", "history", "results")
DEFINITION_COUNTS = ("direct", "direct_fresh", "proxied", "proxied_fresh", "answers")
COUNTS = (*TOKEN_KINDS, "other", "trimmed", *DEFINITION_COUNTS, "list_changes")

traces = Table(
    "traces",
    metadata,
    Column("id", Text, primary_key=True),
    Column("workspace", Text, nullable=False),
    Column("role", Text),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("server", Text),
    Column("started", Double, nullable=False),
    Column("microseconds", BigInteger, nullable=False),
    Column("failed", Boolean, nullable=False),
    Column("followed", Boolean, nullable=False),  # a route, one of whose tools was then called
    Column("bytes", BigInteger, nullable=False),
    *(Column(name, BigInteger, nullable=False) for name in COUNTS),
    Column("query", Text),
    Column("body", Text, nullable=False),
    # Both cover their reports, which so never read a body.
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
_NO_COUNTS = dict.fromkeys(COUNTS, 0)
# An attribute that is no JSON is kept as its text, so that it cannot cost the batch.
serialize = json.JSONEncoder(separators=(",", ":"), default=str, check_circular=False, skipkeys=True).encode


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
    """Part of the name or of the query, in any case."""
    failed: bool = False
    unfollowed: bool = False
    slower_than: float | None = None

    def conditions(self) -> Iterator[ColumnElement[bool]]:
        column = traces.c
        yield from in_scope(traces, self.scope)
        if self.since is not None:
            yield column.started >= self.since
        if self.id is not None:
            yield column.id.between(start := well_formed(self.id).strip().lower(), f"{start}g")
        if self.kind is not None:
            yield column.kind == well_formed(self.kind)
        if self.server is not None:
            yield column.server == well_formed(self.server)
        if self.text is not None:
            part = well_formed(self.text)
            yield or_(column.name.icontains(part, autoescape=True), column.query.icontains(part, autoescape=True))
        if self.failed:
            yield column.failed
        if self.unfollowed:
            yield (column.kind == "route") & ~column.followed
        if self.slower_than is not None:
            yield column.microseconds >= self.slower_than * 1e6


def in_scope(table: Table, scope: Scope) -> Iterator[ColumnElement[bool]]:
    yield table.c.workspace == scope.workspace
    if scope.role is not None:
        yield table.c.role == scope.role


class TraceStore:
    def __init__(self, database: Database) -> None:
        self._database = database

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

    async def find(self, selection: TraceFilter, limit: int) -> list[Json]:
        """Newest first."""
        ids = select(traces.c.id).where(*selection.conditions()).order_by(traces.c.started.desc()).limit(limit)
        query = select(traces.c.body).where(traces.c.id.in_(ids)).order_by(traces.c.started.desc())
        async with self._database.read() as connection:
            return [json.loads(body) for body in await connection.scalars(query)]

    async def prune(self, workspace: str, before: float, max_bytes: float) -> None:
        """Deletes the oldest traces until none is too old and the rest fit, a few at a time, as others also write."""
        async with self._database.job(f"pruning {workspace}"):  # two at once would each take the whole excess
            await self._prune(workspace, before, max_bytes)

    async def _prune(self, workspace: str, before: float, max_bytes: float) -> None:
        column = traces.c
        own = column.workspace == workspace
        async with self._database.read() as connection:
            excess = (await connection.scalar(select(func.sum(column.bytes)).where(own)) or 0) - max_bytes
        oldest = select(column.id, column.started, column.bytes).where(own).order_by(column.started)
        while True:
            doomed = []
            async with self._database.read() as connection:
                candidates = oldest if excess > 0 else oldest.where(column.started < before)
                for row in await connection.execute(candidates.limit(_PRUNED_AT_ONCE)):
                    if excess > 0 or row.started < before:
                        doomed.append(row.id)
                        excess -= row.bytes
            if not doomed:
                return
            async with self._database.write("traces") as connection:
                await connection.execute(delete(traces).where(column.id.in_(doomed)))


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
        for name in DEFINITION_COUNTS:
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
