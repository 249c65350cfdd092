"""The entity graph. An edge can be read by whoever can read the record that states it."""

from collections.abc import Collection
from dataclasses import asdict

from sqlalchemy import delete, insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from contextengine.core.records import Link
from contextengine.core.scope import Scope
from contextengine.store.records.tables import readable, record_links, records


class Graph:
    def __init__(self, connection: AsyncConnection, scope: Scope) -> None:
        self._connection = connection
        self._scope = scope

    async def links(self, entities: Collection[str]) -> list[tuple[str, Link]]:
        """Each with the id of its record."""
        query = select(records.c.id, *record_links.c["subject", "relation", "object"]).join(record_links)
        rows = await self._connection.execute(query.where(readable(self._scope), records.c.entity.in_(entities)))
        return [(id, Link(*link)) for id, *link in rows.all()]

    async def redraw(self, id: str, links: Collection[Link]) -> None:
        """Replaces a record's edges, unless it has been erased."""
        seq = await self._connection.scalar(select(records.c.seq).where(readable(self._scope), records.c.id == id))
        if seq is not None and links:
            await self._connection.execute(delete(record_links).where(record_links.c.seq == seq))
            await self._connection.execute(insert(record_links), [{"seq": seq, **asdict(link)} for link in set(links)])
