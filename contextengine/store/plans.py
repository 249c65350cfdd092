"""Plans, each in several parts, so that noting one step's progress does not write the others' outputs again.

They are no Records, which are redacted and never change: a step's output has to stay exact for the steps after it.
"""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Column, ColumnElement, Double, Table, Text, and_, delete, func, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from contextengine.core.errors import CallRefused, StoreError
from contextengine.core.payloads import Json, encode
from contextengine.core.scope import Scope
from contextengine.store.database import Database, metadata
from contextengine.store.tombstones import under_way
from contextengine.store.traces.queries import in_scope

plans = Table(
    "plans",
    metadata,
    Column("id", Text, primary_key=True),
    Column("part", Text, primary_key=True),
    Column("workspace", Text, nullable=False),
    Column("role", Text),
    Column("entity", Text, nullable=False),
    Column("written", Double, nullable=False),
    Column("body", Text, nullable=False),
)

HEAD = "head"
_CLAIM = "claim"
_BEAT_SECONDS = 1.0
_SILENT_SECONDS = 4.0
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class StoredPlan:
    id: str
    scope: Scope
    """Its workspace, and the role that holds it."""
    entity: str
    parts: Json


class PlanStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, plan: StoredPlan) -> None:
        rows = await asyncio.to_thread(_rows, plan, plan.parts)
        async with self._database.write(f"plan {plan.id}") as connection:
            await connection.execute(insert(plans), rows)

    async def get(self, id: str, scope: Scope) -> StoredPlan:
        """The refusal is the same for another role's plan as for one that never was."""
        async with self._database.read() as connection:
            rows = (await connection.execute(select(plans).where(plans.c.id == id, *in_scope(plans, scope)))).all()
        if not rows:
            raise CallRefused(f"There is no plan {id}. ce_plan with no arguments lists yours.")
        parts = await asyncio.to_thread(lambda: {row.part: json.loads(row.body) for row in rows})
        return StoredPlan(id, Scope(scope.workspace, rows[0].role), rows[0].entity, parts)

    async def heads(self, scope: Scope, limit: int) -> dict[str, Json]:
        """By id, the last one changed first."""
        query = select(*plans.c["id", "body"]).where(plans.c.part == HEAD, *in_scope(plans, scope))
        async with self._database.read() as connection:
            rows = await connection.execute(query.order_by(plans.c.written.desc()).limit(limit))
            return {id: json.loads(body) for id, body in rows}

    async def expire(self, ttl: float) -> None:
        old = select(plans.c.id).group_by(plans.c.id).having(func.max(plans.c.written) < time.time() - ttl)
        async with self._database.read() as connection:  # seldom is there a reason to take the write lock
            due = await connection.scalar(old.limit(1))
        if due:
            async with self._database.write() as connection:
                await connection.execute(delete(plans).where(plans.c.id.in_(old)))

    @asynccontextmanager
    async def claimed(self, id: str, scope: Scope) -> AsyncIterator["Claim"]:
        """The sole right to change the plan, among all processes."""
        with under_way():
            claim = Claim(self._database, await self.get(id, scope))
            await claim.take(scope)
            beating = asyncio.create_task(claim.keep_beating())
            try:
                claim.plan = await self.get(id, scope)  # as its last claimant left it
                yield claim
            finally:
                await asyncio.shield(claim.release(beating))


class Claim:
    """Every save checks it first. So a claimant that was taken for dead stops before its next write to a tool."""

    def __init__(self, database: Database, plan: StoredPlan) -> None:
        self.plan = plan
        self._database = database
        self._lane = f"plan {plan.id}"
        self._token = secrets.token_hex(16)
        self._row = and_(plans.c.id == plan.id, plans.c.part == _CLAIM)
        self._own = and_(self._row, plans.c.body == json.dumps(self._token))
        self._released = asyncio.Event()

    async def take(self, scope: Scope) -> None:
        """A claim whose heartbeat stands still is a killed process's. No two machines' clocks are compared."""
        async with self._database.read() as connection:
            first = beat = await self._beat(connection)
        deadline = time.monotonic() + _SILENT_SECONDS
        while beat is not None and beat == first and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
            async with self._database.read() as connection:
                beat = await self._beat(connection)
        async with self._database.write(self._lane) as connection:
            if await self._beat(connection) not in (None, first):
                raise CallRefused(f"Plan {self.plan.id} is running in another call. Its id alone shows how far it is.")
            await connection.execute(delete(plans).where(self._row))
            held = select(plans.c.role).where(self._part(HEAD), *in_scope(plans, scope))
            if head := (await connection.execute(held)).first():
                holder = replace(self.plan, scope=Scope(scope.workspace, head.role))
                await connection.execute(insert(plans), _rows(holder, {_CLAIM: self._token}))

    async def keep_beating(self) -> None:
        while not self._released.is_set():
            try:
                await asyncio.wait_for(self._released.wait(), _BEAT_SECONDS)
            except TimeoutError:
                with suppress(StoreError):  # the next save reports it
                    async with self._database.write(self._lane) as connection:
                        await connection.execute(update(plans).where(self._own).values(written=time.time()))

    async def release(self, beating: asyncio.Task[None]) -> None:
        self._released.set()
        await beating
        with suppress(StoreError):  # it lapses by itself
            async with self._database.write(self._lane) as connection:
                await connection.execute(delete(plans).where(self._own))

    async def save(self, parts: Mapping[str, Any]) -> None:
        """A part that is None is deleted. The others are inserted anew, which is what an erasure checks."""
        rows = await asyncio.to_thread(_rows, self.plan, parts)
        async with self._held() as connection:
            await connection.execute(delete(plans).where(plans.c.id == self.plan.id, plans.c.part.in_(parts)))
            await connection.execute(insert(plans), rows)

    async def hand_to(self, role: str) -> None:
        async with self._held() as connection:
            await connection.execute(update(plans).where(plans.c.id == self.plan.id).values(role=role))
        self.plan = replace(self.plan, scope=replace(self.plan.scope, role=role))

    async def discard(self) -> None:
        async with self._held() as connection:
            await connection.execute(delete(plans).where(plans.c.id == self.plan.id))

    @asynccontextmanager
    async def _held(self) -> AsyncIterator[AsyncConnection]:
        async with self._database.write(self._lane) as connection:
            if not await connection.scalar(select(plans.c.id).where(self._own)):
                raise CallRefused(f"Plan {self.plan.id} was erased or taken over meanwhile, so this call stopped.")
            yield connection

    async def _beat(self, connection: AsyncConnection) -> float | None:
        beat: float | None = await connection.scalar(select(plans.c.written).where(self._row))
        return beat

    def _part(self, name: str) -> ColumnElement[bool]:
        return and_(plans.c.id == self.plan.id, plans.c.part == name)


def _rows(plan: StoredPlan, parts: Mapping[str, Any]) -> list[Json]:
    own = {"id": plan.id, "workspace": plan.scope.workspace, "role": plan.scope.role, "entity": plan.entity}
    return [
        {**own, "part": name, "written": time.time(), "body": encode(part).decode()}
        for name, part in parts.items()
        if part is not None
    ]
