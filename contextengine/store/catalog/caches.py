"""Expiring caches of JSON: what each server last listed, and a model's summary of each."""

import time
from collections.abc import Collection
from typing import ClassVar

from sqlalchemy import JSON, Column, Double, Table, Text, delete, insert, select

from contextengine.core.payloads import Json
from contextengine.store.database import Store, metadata

listings = Table(
    "listings",
    metadata,
    Column("key", Text, primary_key=True),
    Column("fetched", Double, nullable=False),
    Column("listing", JSON, nullable=False),
)
hierarchies = Table(
    "hierarchies",
    metadata,
    Column("key", Text, primary_key=True),
    Column("written", Double, nullable=False),
    Column("outline", JSON, nullable=False),
)


class JsonCache(Store):
    """A table of JSON values by key. Each write also deletes the values that have expired."""

    table: ClassVar[Table]
    """Its columns are the key, the time of writing and the value, in that order."""
    kept_days: ClassVar[int]

    async def get(self, keys: Collection[str]) -> dict[str, tuple[Json, float]]:
        """Each known key's value, and when it was written."""
        rows = await self._database.rows(select(self.table).where(self.table.c.key.in_(keys)))
        return {key: (value, written) for key, written, value in rows}

    async def put(self, key: str, value: Json) -> None:
        now, written = time.time(), self.table.c[1]
        outdated = (self.table.c.key == key) | (written < now - self.kept_days * 86_400)
        async with self._database.write(self.table.name) as connection:
            await connection.execute(delete(self.table).where(outdated))
            await connection.execute(insert(self.table).values((key, now, value)))


class ListingCache(JsonCache):
    table = listings
    kept_days = 90


class HierarchyCache(JsonCache):
    table = hierarchies
    kept_days = 365
