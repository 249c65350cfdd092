"""Tool results that were too large for the window, kept exactly and for a short time."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Collection, Mapping

from sqlalchemy import BigInteger, Column, Double, LargeBinary, Table, Text, delete, func, or_, select
from sqlalchemy.ext.asyncio import AsyncConnection
from sqlalchemy.sql import ColumnElement

from contextengine.core.errors import StoreError
from contextengine.core.payloads import Json
from contextengine.core.scope import Scope
from contextengine.store.database import Database, Store, batches, in_scope, metadata, scoped_columns, upsert

# The large columns come last, so that SQLite reads the others without them. `entity` is only read for one row.
results = Table(
    "results",
    metadata,
    *scoped_columns(),
    Column("created", Double, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("text", Text, nullable=False),  # all that the result says, so the one column that an erasure must search
    Column("exact", LargeBinary),  # only when the text holds characters that a text column cannot
    Column("structured", LargeBinary),
    Column("entity", Text),  # that of the turn that stored it
)

Stored = tuple[str, str | None]
"""The text, and the JSON of `structuredContent`."""

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
# Half a second, to let the ordinary writes of others pass. In steps, so that a busy event loop does not use it up.
_LOCK_STEPS, _LOCK_STEP_SECONDS = 10, 0.05
_LOCKED = "The database is busy with another write."


class ResultStore(Store):
    """The large results that `ce_result` reads, limited by age and by total size."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._one_at_a_time = asyncio.Lock()
        self._given_up: asyncio.Task[StoreError | None] | None = None

    async def put(
        self, texts: Mapping[str, Stored], scope: Scope, ttl: float, max_bytes: int, *, wait: bool = True
    ) -> None:
        """By id. Older results make room for these. Without `wait`, a locked database is a `StoreError`."""
        owner = {"workspace": scope.workspace, "role": scope.role, "entity": scope.entities and scope.entities[0]}
        rows = await asyncio.to_thread(
            lambda: [{"id": id, "created": time.time(), **owner, **_row(*stored)} for id, stored in texts.items()]
        )
        if (size := sum(row["size"] for row in rows)) > max_bytes:
            raise StoreError(f"It takes {size:,} bytes, and `result_max_bytes` is {max_bytes:,}.")

        async def store(connection: AsyncConnection) -> None:
            await connection.execute(delete(results).where(_expired(ttl, max_bytes - size)))
            await connection.execute(upsert(connection, results), rows)

        if wait:
            async with self._database.write("results") as connection:
                await store(connection)
        else:
            if self._given_up:  # SQLite takes a moment to notice that the lock is free again
                await asyncio.wait([self._given_up], timeout=_LOCK_STEPS * _LOCK_STEP_SECONDS / 2)
            async with self._one_at_a_time:  # so that results which come together do not crowd each other out
                await self._write_unless_locked(store)

    async def _write_unless_locked(self, work: Callable[[AsyncConnection], Awaitable[None]]) -> None:
        """SQLite's wait for the lock cannot be cancelled. So it is left behind, and writes nothing when it ends."""
        if self._given_up and not self._given_up.done():
            raise StoreError(_LOCKED)
        has_lock, is_wanted = False, True

        async def write() -> StoreError | None:
            nonlocal has_lock
            try:
                async with self._database.write("results") as connection:
                    has_lock = True
                    if is_wanted:
                        await work(connection)
            except StoreError as error:
                return error
            return None

        writer = asyncio.create_task(write())  # in this context, which says when the call began
        try:
            for _ in range(_LOCK_STEPS):
                if not writer.done():
                    await asyncio.wait([writer], timeout=_LOCK_STEP_SECONDS)
            if not has_lock and not writer.done():
                self._given_up = writer
                raise StoreError(_LOCKED)
            if error := await asyncio.shield(writer):
                raise error
        finally:
            is_wanted = False

    async def get(self, id: str, scope: Scope, ttl: float) -> Stored | None:
        """None unless this scope may read it."""
        query = select(results.c.text, results.c.exact, results.c.structured).where(
            results.c.id == _UNSTORABLE.sub("", id), in_scope(results, scope), results.c.created >= time.time() - ttl
        )
        if not (rows := await self._database.rows(query)):
            return None
        text, exact, structured = rows[0]
        return _decoded(exact) or text, _decoded(structured)

    async def existing(self, ids: Collection[str], scope: Scope, ttl: float) -> list[str]:
        """Those of the ids that this scope can still read."""
        alive = in_scope(results, scope) & (results.c.created >= time.time() - ttl)
        query = select(results.c.id).where(alive)
        return [id for some in batches(ids) for id in await self._database.scalars(query.where(results.c.id.in_(some)))]

    async def expire(self, ttl: float, max_bytes: int) -> None:
        expired = _expired(ttl, max_bytes)
        if await self._database.rows(select(results.c.id).where(expired).limit(1)):  # mostly spares the write lock
            await self._database.execute(delete(results).where(expired), "results")


def _expired(ttl: float, max_bytes: int) -> ColumnElement[bool]:
    with_newer = func.sum(results.c.size).over(order_by=results.c.created.desc()).label("with_newer")
    sizes = select(results.c.id, with_newer).subquery()
    crowded_out = select(sizes.c.id).where(sizes.c.with_newer > max_bytes)
    return or_(results.c.created < time.time() - ttl, results.c.id.in_(crowded_out))


def _row(text: str, structured: str | None) -> Json:
    searchable, replaced = _UNSTORABLE.subn("\ufffd", text)
    blobs = {"exact": _encoded(text if replaced else None), "structured": _encoded(structured)}
    size = len(searchable.encode()) + sum(len(blob) for blob in blobs.values() if blob)
    return {"text": searchable, "size": size, **blobs}


def _encoded(text: str | None) -> bytes | None:
    return None if text is None else text.encode("utf-8", "surrogatepass")


def _decoded(blob: bytes | None) -> str | None:
    return None if blob is None else blob.decode("utf-8", "surrogatepass")
