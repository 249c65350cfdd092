"""Tool results that were too large for the window, kept exactly and for a short time."""

import asyncio
import re
import time
from collections.abc import Collection

from sqlalchemy import BigInteger, Column, Double, LargeBinary, Table, Text, delete, func, insert, or_, select
from sqlalchemy.sql import ColumnElement

from contextengine.core.errors import StoreError
from contextengine.core.payloads import Json
from contextengine.core.scope import Scope
from contextengine.store.database import Store, in_scope, metadata, scoped_columns

# The large columns come last, so that SQLite reads the others without them.
results = Table(
    "results",
    metadata,
    *scoped_columns(),
    Column("created", Double, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("text", Text, nullable=False),  # all that the result says, so the one column that an erasure must search
    Column("exact", LargeBinary),  # only when the text holds characters that a text column cannot
    Column("structured", LargeBinary),
)

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


class ResultStore(Store):
    """The large results that `ce_result` reads, limited by age and by total size."""

    async def put(self, id: str, scope: Scope, text: str, structured: str | None, ttl: float, max_bytes: int) -> None:
        """Older results make room for this one."""
        row = await asyncio.to_thread(_row, text, structured)
        if row["size"] > max_bytes:
            raise StoreError(f"It takes {row['size']:,} bytes, and `result_max_bytes` is {max_bytes:,}.")
        async with self._database.write("results") as connection:
            await connection.execute(delete(results).where(_expired(ttl, max_bytes - row["size"])))
            owner = {"workspace": scope.workspace, "role": scope.role}
            await connection.execute(insert(results), {"id": id, "created": time.time(), **owner, **row})

    async def get(self, id: str, scope: Scope, ttl: float) -> tuple[str, str | None] | None:
        """The text and the JSON of `structuredContent`, if this scope may read them."""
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
        return await self._database.scalars(select(results.c.id).where(alive, results.c.id.in_(ids)))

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
