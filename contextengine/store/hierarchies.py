"""What a model made of each server, by the hash of the model and the server's content."""

import time
from collections.abc import Collection

from sqlalchemy import JSON, Column, Double, Table, Text, delete, insert, select

from contextengine.core.payloads import Json
from contextengine.store.database import Database, metadata

hierarchies = Table(
    "hierarchies",
    metadata,
    Column("key", Text, primary_key=True),
    Column("written", Double, nullable=False),
    Column("outline", JSON, nullable=False),
)

_KEPT_SECONDS = 365 * 24 * 3600


class HierarchyCache:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, keys: Collection[str]) -> dict[str, Json]:
        async with self._database.read() as connection:
            rows = await connection.execute(select(hierarchies).where(hierarchies.c.key.in_(keys)))
            return {row.key: row.outline for row in rows}

    async def put(self, key: str, outline: Json) -> None:
        column, now = hierarchies.c, time.time()
        async with self._database.write() as connection:
            await connection.execute(
                delete(hierarchies).where((column.key == key) | (column.written < now - _KEPT_SECONDS))
            )
            await connection.execute(insert(hierarchies).values(key=key, written=now, outline=outline))
