"""Past turns, the texts of their blocks, and rolling summaries."""

import asyncio
import json
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import delete, exists, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from contextengine.core.payloads import Json, compact
from contextengine.core.records import EVIDENCE
from contextengine.core.scope import Scope
from contextengine.store.database import Store, batches, in_scope, upsert
from contextengine.store.records.tables import record_sources, records
from contextengine.store.tombstones import any_erased_since
from contextengine.store.turns.tables import BLOCK, SENT, SENT_IN_A_SESSION, SUMMARY, SUMMARY_BLOCK, turn_texts, turns

Texts = Mapping[str, tuple[str, Callable[[], Any]]]
"""By id, each one's kind and what makes it. It is made only if it is not stored yet."""


@dataclass(frozen=True)
class Origin:
    """Whose a text is, and when work on it began. If anything was erased since then, it is not stored."""

    scope: Scope
    entity: str
    began: float


class TurnStore(Store):
    """The SDK's past turns, kept for replay, and its rolling summaries."""

    async def save(self, origin: Origin, id: str, body: Json, names: str, texts: Texts) -> None:
        """`names` are the words in `body` that came from outside."""
        scope = origin.scope
        async with self._database.write(_lane(scope)) as connection:
            if await any_erased_since(connection, scope.workspace, origin.began):
                texts = {}
            row = {"id": id, "workspace": scope.workspace, "role": scope.role, "time": time.time()}
            await connection.execute(insert(turns), {**row, "names": names, "body": compact(body)})
            await _store_texts(connection, origin, texts)

    async def keep_summary(self, origin: Origin, id: str, text: str) -> str:
        """Stores a summary and returns it, or returns the one that another caller stored first."""
        async with self._database.write(_lane(origin.scope)) as connection:
            if not await any_erased_since(connection, origin.scope.workspace, origin.began):
                await _store_texts(connection, origin, {id: (SUMMARY, lambda: text)})
            return str((await _read_texts(connection, origin.scope, [id])).get(id, text))

    async def keep_sent(self, origin: Origin, id: str, kind: str, outline: Json, notes: Texts) -> None:
        """The outline holds no text, and belongs to no entity."""
        scope = origin.scope
        row = {"id": id, "workspace": scope.workspace, "role": scope.role, "entity": "", "kind": kind}
        async with self._database.write(_lane(scope)) as connection:
            await connection.execute(
                upsert(connection, turn_texts), {**row, "used": time.time(), "body": compact(outline)}
            )
            if not await any_erased_since(connection, scope.workspace, origin.began):
                await _store_texts(connection, origin, notes)

    async def turn(self, scope: Scope, id: str) -> Json | None:
        bodies = await self._database.scalars(select(turns.c.body).where(turns.c.id == id, in_scope(turns, scope)))
        return json.loads(bodies[0]) if bodies else None

    async def texts(self, scope: Scope, ids: Collection[str]) -> dict[str, Any]:
        if not ids:
            return {}
        return await self._database.read_in_one_trip(lambda connection: _read_texts(connection, scope, ids))

    async def prune(self, workspace: str, turns_before: float, summaries_before: float) -> None:
        """Also takes expired evidence, unless something that is stored refers to it."""
        cited = exists().where(record_sources.c.source == records.c.id)
        expired = (records.c.kind == EVIDENCE, records.c.expires < time.time(), ~cited)
        async with self._database.write() as connection:
            await connection.execute(delete(turns).where(turns.c.workspace == workspace, turns.c.time < turns_before))
            for kinds, before in (
                ((BLOCK, SUMMARY_BLOCK, SENT), turns_before),
                ((SUMMARY, SENT_IN_A_SESSION), summaries_before),
            ):
                old = (turn_texts.c.kind.in_(kinds), turn_texts.c.used < before)
                await connection.execute(delete(turn_texts).where(turn_texts.c.workspace == workspace, *old))
            await connection.execute(delete(records).where(records.c.workspace == workspace, *expired))


def _lane(scope: Scope) -> str:
    return f"turns:{scope.workspace}"


async def _store_texts(connection: AsyncConnection, origin: Origin, texts: Texts) -> None:
    now, held = time.time(), set[str]()
    for some in batches(texts):
        touch = update(turn_texts).where(turn_texts.c.id.in_(some)).values(used=now)
        held.update(await connection.scalars(touch.returning(turn_texts.c.id)))
    if new := [id for id in texts if id not in held]:
        shared = {"workspace": origin.scope.workspace, "role": origin.scope.role, "entity": origin.entity}
        rows = await asyncio.to_thread(
            lambda: [{"id": id, "kind": texts[id][0], "body": compact(texts[id][1]())} for id in new]
        )
        await connection.execute(insert(turn_texts), [{**shared, "used": now, **row} for row in rows])


async def _read_texts(connection: AsyncConnection, scope: Scope, ids: Collection[str]) -> dict[str, Any]:
    query = select(*turn_texts.c["id", "body"]).where(in_scope(turn_texts, scope))
    return {
        id: json.loads(body)
        for some in batches(ids)
        for id, body in await connection.execute(query.where(turn_texts.c.id.in_(some)))
    }
