"""The entity graph. An edge can be read by whoever can read the record that states it."""

from collections.abc import Collection
from dataclasses import asdict

from sqlalchemy import insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from contextengine.core.records import Link
from contextengine.core.scope import Scope
from contextengine.store.record_tables import readable, record_links, records


class Graph:
    def __init__(self, connection: AsyncConnection, scope: Scope) -> None:
        self._connection = connection
        self._scope = scope

    async def links(self, entities: Collection[str]) -> list[tuple[str, Link]]:
        """Each with the id of its record."""
        query = select(records.c.id, *record_links.c["subject", "relation", "object"]).join(record_links)
        rows = await self._connection.execute(query.where(readable(self._scope), records.c.entity.in_(entities)))
        return [(id, Link(*link)) for id, *link in rows.all()]

    async def add(self, seq: int, links: Collection[Link]) -> None:
        if links:
            await self._connection.execute(insert(record_links), [{"seq": seq, **asdict(link)} for link in set(links)])
