"""Stored plans. Each is several rows, so that saving one step's progress does not rewrite the others' outputs.

They are not Records, which are redacted and never change: a step's output has to stay exact for the steps after it.
"""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Column, Double, Table, Text, and_, delete, func, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from contextengine.core.errors import CallRefused, StoreError
from contextengine.core.payloads import Json, encode
from contextengine.core.scope import Scope
from contextengine.store.database import Database, Store, in_scope, metadata
from contextengine.store.tombstones import under_way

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
_HEARTBEAT_SECONDS = 1.0
_DEAD_AFTER_SECONDS = 4.0
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class StoredPlan:
    id: str
    scope: Scope
    """Its workspace, and the role that holds it."""
    entity: str
    parts: Json


class PlanStore(Store):
    """Adds, reads and expires plans. Changing one takes a `Claim`."""

    async def add(self, plan: StoredPlan) -> None:
        rows = await asyncio.to_thread(_rows, plan, plan.parts)
        await self._database.execute(insert(plans), f"plan {plan.id}", rows=rows)

    async def get(self, id: str, scope: Scope) -> StoredPlan:
        """The refusal is the same for another role's plan as for one that never was."""
        rows = await self._database.rows(select(plans).where(plans.c.id == id, in_scope(plans, scope)))
        if not rows:
            raise CallRefused(f"There is no plan {id}. ce_plan with no arguments lists yours.")
        parts = await asyncio.to_thread(lambda: {row.part: json.loads(row.body) for row in rows})
        return StoredPlan(id, replace(scope, role=rows[0].role), rows[0].entity, parts)

    async def heads(self, scope: Scope, limit: int) -> dict[str, Json]:
        """By id, the last one changed first."""
        query = select(*plans.c["id", "body"]).where(plans.c.part == HEAD, in_scope(plans, scope))
        rows = await self._database.rows(query.order_by(plans.c.written.desc()).limit(limit))
        return {id: json.loads(body) for id, body in rows}

    async def expire(self, ttl: float) -> None:
        old = select(plans.c.id).group_by(plans.c.id).having(func.max(plans.c.written) < time.time() - ttl)
        if await self._database.rows(old.limit(1)):  # mostly spares the write lock
            await self._database.execute(delete(plans).where(plans.c.id.in_(old)))

    @asynccontextmanager
    async def claimed(self, id: str, scope: Scope) -> AsyncIterator["Claim"]:
        """The sole right to change the plan, among all processes."""
        with under_way():
            claim = Claim(self._database, await self.get(id, scope))
            await claim.take(scope)
            heartbeats = asyncio.create_task(claim.send_heartbeats())
            try:
                claim.plan = await self.get(id, scope)  # as its last claimant left it
                yield claim
            finally:
                await asyncio.shield(claim.release(heartbeats))


class Claim:
    """A lease on one plan, kept alive by a heartbeat.

    Every save checks it first, so a holder that was presumed dead stops before its next writing tool call.
    """

    def __init__(self, database: Database, plan: StoredPlan) -> None:
        self.plan = plan
        self._database = database
        self._lane = f"plan {plan.id}"
        self._token = secrets.token_hex(16)
        self._row = and_(plans.c.id == plan.id, plans.c.part == _CLAIM)
        self._own = and_(self._row, plans.c.body == json.dumps(self._token))
        self._released = asyncio.Event()

    async def take(self, scope: Scope) -> None:
        """Takes the lease. One whose heartbeat has stopped is a killed process's; no two clocks are compared."""
        heartbeat = select(plans.c.written).where(self._row)
        first = latest = await self._database.scalars(heartbeat)
        deadline = time.monotonic() + _DEAD_AFTER_SECONDS
        while latest and latest == first and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
            latest = await self._database.scalars(heartbeat)
        async with self._database.write(self._lane) as connection:
            latest = list(await connection.scalars(heartbeat))
            if latest and latest != first:
                raise CallRefused(f"Plan {self.plan.id} is running in another call. Its id alone shows how far it is.")
            await connection.execute(delete(plans).where(self._row))
            held = select(plans.c.role).where(plans.c.id == self.plan.id, plans.c.part == HEAD, in_scope(plans, scope))
            if head := (await connection.execute(held)).first():
                holder = replace(self.plan, scope=replace(scope, role=head.role))
                await connection.execute(insert(plans), _rows(holder, {_CLAIM: self._token}))

    async def send_heartbeats(self) -> None:
        while not self._released.is_set():
            try:
                await asyncio.wait_for(self._released.wait(), _HEARTBEAT_SECONDS)
            except TimeoutError:
                with suppress(StoreError):  # the next save reports it
                    await self._database.execute(update(plans).where(self._own).values(written=time.time()), self._lane)

    async def release(self, heartbeats: asyncio.Task[None]) -> None:
        self._released.set()
        await heartbeats
        with suppress(StoreError):  # it lapses by itself
            await self._database.execute(delete(plans).where(self._own), self._lane)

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


def _rows(plan: StoredPlan, parts: Mapping[str, Any]) -> list[Json]:
    own = {"id": plan.id, "workspace": plan.scope.workspace, "role": plan.scope.role, "entity": plan.entity}
    return [
        {**own, "part": name, "written": time.time(), "body": encode(part).decode()}
        for name, part in parts.items()
        if part is not None
    ]
