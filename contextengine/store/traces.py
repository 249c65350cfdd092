"""Finished traces."""

from collections.abc import Sequence
from dataclasses import asdict

from sqlalchemy import JSON, Column, Double, Index, Table, Text, insert, select

from contextengine.core.payloads import Json, well_formed
from contextengine.core.scope import Scope
from contextengine.core.trace import Trace
from contextengine.store.database import Database, metadata

traces = Table(
    "traces",
    metadata,
    Column("id", Text, primary_key=True),
    Column("workspace", Text, nullable=False),
    Column("role", Text),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("started", Double, nullable=False),
    Column("body", JSON, nullable=False),
    Index("traces_by_time", "workspace", "started"),
)


class TraceStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def write(self, batch: Sequence[Trace]) -> None:
        rows = [
            {
                "id": trace.id,
                "workspace": trace.scope.workspace,
                "role": trace.scope.role,
                "kind": trace.kind,
                "name": well_formed(trace.name),
                "started": trace.root.started,
                "body": asdict(trace),
            }
            for trace in batch
        ]
        async with self._database.write() as connection:
            await connection.execute(insert(traces), rows)

    async def latest(self, scope: Scope, limit: int) -> list[Json]:
        query = select(traces.c.body).where(traces.c.workspace == scope.workspace)
        if scope.role is not None:
            query = query.where(traces.c.role == scope.role)
        async with self._database.read() as connection:
            return list(await connection.scalars(query.order_by(traces.c.started.desc()).limit(limit)))
