"""Finds an erased entity or record in the tables that are not memory's own."""

import re
from collections.abc import Collection

from sqlalchemy import delete, select
from sqlalchemy.ext.asyncio import AsyncConnection

from contextengine.core.payloads import compact
from contextengine.core.scope import Scope
from contextengine.store.record_tables import batches
from contextengine.store.traces import traces


async def delete_mentions(connection: AsyncConnection, reach: Scope, ids: Collection[str], entity: str | None) -> None:
    names = re.compile(rf"(?<!\w){re.escape(entity)}(?!\w)" if entity else "(?!)", re.I)
    rows = await connection.execute(select(traces.c.id, traces.c.body).where(traces.c.workspace == reach.workspace))
    texts = ((id, compact(body)) for id, body in rows)
    doomed = [id for id, text in texts if names.search(text) or any(word in ids for word in re.findall(r"\w+", text))]
    for some in batches(doomed):
        await connection.execute(delete(traces).where(traces.c.id.in_(some)))
