"""Which tools were called after which route queries. Deleting a row is all it takes to unlearn it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from sqlalchemy import (
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    bindparam,
    delete,
    func,
    insert,
    select,
    update,
)

from contextengine.core.payloads import Json, digest
from contextengine.core.scope import Scope
from contextengine.store.database import Store, in_scope, metadata, scoped_columns

tool_uses = Table(
    "tool_uses",
    metadata,
    *scoped_columns(),
    Column("query", Text, nullable=False),
    Column("server", Text, nullable=False),
    Column("tool", Text, nullable=False),
    Column("previous_server", Text),
    Column("previous_tool", Text),
    Column("times", Integer, nullable=False),
    Column("used", Double, nullable=False),
    # The query's vector is in the row, and not in the shared cache, so that it is erased with the query.
    Column("model", Text),
    Column("vector", LargeBinary),
    Index("tool_uses_by_time", "workspace", "used"),
)

MAX_USES = 2000
"""For each workspace. The least recently repeated go first."""

_VERSION = select(func.count(), func.sum(tool_uses.c.used)).where(tool_uses.c.workspace == bindparam("workspace"))


@dataclass(frozen=True, slots=True)
class Use:
    workspace: str
    role: str | None
    query: str
    server: str
    tool: str
    previous_server: str | None
    previous_tool: str | None


@dataclass(frozen=True, slots=True)
class StoredUse:
    id: str
    query: str
    tool: tuple[str, str]
    previous: tuple[str, str] | None
    times: int
    vector: bytes | None


class UsageStore(Store):
    """The routes' queries and the tools that were then called, which routing learns from."""

    async def add(self, uses: Sequence[Use], now: float) -> None:
        async with self._database.write("tool_uses") as connection:
            for row in map(asdict, uses):
                key = digest(row)
                again = update(tool_uses).where(tool_uses.c.id == key).values(times=tool_uses.c.times + 1, used=now)
                if not (await connection.execute(again)).rowcount:
                    await connection.execute(insert(tool_uses), {**row, "id": key, "times": 1, "used": now})
            for workspace in {use.workspace for use in uses}:
                own = select(tool_uses.c.id).where(tool_uses.c.workspace == workspace)
                oldest = own.order_by(tool_uses.c.used.desc()).offset(MAX_USES)
                await connection.execute(delete(tool_uses).where(tool_uses.c.id.in_(oldest)))

    async def version(self, workspace: str) -> tuple[int, float | None]:
        """Differs after any process has added, repeated or deleted a use."""
        [(count, moments)] = await self._database.rows(_VERSION, {"workspace": workspace})
        return count, moments

    async def all(self, scope: Scope, model: str) -> list[StoredUse]:
        """Every use in the scope. A vector that another model made is left out."""
        rows = await self._database.rows(select(tool_uses).where(in_scope(tool_uses, scope)))
        return [
            StoredUse(
                row.id,
                row.query,
                (row.server, row.tool),
                None if row.previous_tool is None else (row.previous_server, row.previous_tool),
                row.times,
                row.vector if row.model == model else None,
            )
            for row in rows
        ]

    async def totals(self, scope: Scope) -> list[Json]:
        """For each tool, how often it was used and for how many different requests; the most used first."""
        tool, uses = (tool_uses.c.server, tool_uses.c.tool), func.sum(tool_uses.c.times).label("uses")
        query = select(*tool, uses, func.count(tool_uses.c.query.distinct()).label("requests"))
        query = query.where(in_scope(tool_uses, scope)).group_by(*tool).order_by(uses.desc(), *tool)
        return [row._asdict() for row in await self._database.rows(query)]

    async def set_vectors(self, vectors: Mapping[str, bytes], model: str) -> None:
        rows = [{"key": key, "model": model, "vector": vector} for key, vector in vectors.items()]
        await self._database.execute(
            update(tool_uses).where(tool_uses.c.id == bindparam("key")), "tool_uses", rows=rows
        )

    async def reset(self, scope: Scope) -> int:
        """Forgets the workspace's uses, or a role's own. Returns how many there were."""
        deleted = delete(tool_uses).where(in_scope(tool_uses, scope)).returning(tool_uses.c.times)
        async with self._database.write("tool_uses") as connection:
            return sum(await connection.scalars(deleted))
