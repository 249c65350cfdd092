"""What each server listed when it last ran."""

import time
from collections.abc import Collection

from sqlalchemy import JSON, Column, Double, Table, Text, delete, insert, or_, select

from contextengine.core.payloads import Json
from contextengine.store.database import Database, metadata

listings = Table(
    "listings",
    metadata,
    Column("key", Text, primary_key=True),
    Column("fetched", Double, nullable=False),
    Column("listing", JSON, nullable=False),
)

_ABANDONED_SECONDS = 90 * 24 * 3600


class ListingCache:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, keys: Collection[str]) -> dict[str, tuple[Json, float]]:
        """Each known key's listing, and when it was fetched."""
        async with self._database.read() as connection:
            rows = await connection.execute(select(listings).where(listings.c.key.in_(keys)))
            return {row.key: (row.listing, row.fetched) for row in rows}

    async def put(self, key: str, listing: Json) -> None:
        now = time.time()
        outdated = or_(listings.c.key == key, listings.c.fetched < now - _ABANDONED_SECONDS)
        async with self._database.write("listings") as connection:
            await connection.execute(delete(listings).where(outdated))
            await connection.execute(insert(listings).values(key=key, fetched=now, listing=listing))
