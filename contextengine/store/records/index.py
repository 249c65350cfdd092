"""What ranking reads: the terms and vectors of the records that a scope may see."""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import bindparam, case, null, or_, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from contextengine.core.scope import Scope
from contextengine.store.database import Database
from contextengine.store.halfvec import Probe, as_cosines, compared
from contextengine.store.records.fulltext import count_first_uses, find_postings
from contextengine.store.records.tables import lane, readable, records, shelf


class RecordOutline(NamedTuple):
    """A record without its text."""

    seq: int
    id: str
    entity: str
    kind: str
    time: float
    used: float
    speaker: str | None
    pinned: bool
    asks: bool
    length: int
    cosine: float | None
    """With the query. None without one, or while the record's vector is still to come."""


class RecordIndex:
    def __init__(self, connection: AsyncConnection, scope: Scope) -> None:
        self._connection = connection
        self._scope = scope

    async def outlines(
        self, entities: Collection[str], *, deep: bool, probe: Probe | None = None
    ) -> list[RecordOutline]:
        """The records that have not expired, each entity's in the order they happened."""
        connection, column = self._connection, records.c
        near = (
            case((column.vector_model == probe.model, compared(connection, column.vector, probe))) if probe else null()
        )
        query = select(*column[RecordOutline._fields[:-1]], near).where(
            readable(self._scope),
            records.c.entity.in_(entities),
            or_(records.c.expires.is_(None), records.c.expires > time.time()),
        )
        rows = (await connection.execute(query if deep else query.where(records.c.cold.is_not(True)))).all()
        nearness: Sequence[float | None] = [row[-1] for row in rows]
        if probe:
            nearness = await as_cosines(connection, nearness, probe)
        found = (RecordOutline._make((*row[:-1], cosine)) for row, cosine in zip(rows, nearness, strict=True))
        return sorted(found, key=lambda row: (row.entity, row.time, row.seq))

    async def occurrences(self, entities: Collection[str], terms: Collection[str]) -> dict[int, list[str]]:
        """Each record's share of these terms, with repeats. Only its outline says whether the caller may see it."""
        shelves = [shelf(self._scope.workspace, entity) for entity in entities]
        found: dict[int, list[str]] = {}
        for seq, term, times in await find_postings(self._connection, shelves, terms):
            found.setdefault(seq, []).extend([term] * times)
        return found

    async def new_terms(self, entities: Collection[str]) -> dict[int, int]:
        """For each record, how many terms it was the first to use among those of its entity that the caller may see."""
        shelves = [shelf(self._scope.workspace, entity) for entity in entities]
        visible = select(records.c.seq).where(readable(self._scope), records.c.entity.in_(entities))
        return await count_first_uses(self._connection, shelves, visible)

    async def speakers(self, entities: Collection[str]) -> list[str]:
        query = select(records.c.speaker).distinct().where(readable(self._scope), records.c.entity.in_(entities))
        return list(filter(None, await self._connection.scalars(query)))


class Unembedded(NamedTuple):
    seq: int
    speaker: str | None
    key: str | None
    text: str


class RecordVectors:
    """The queue of warm records that have no vector, across all scopes."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def drop_other_models(self, model: str) -> None:
        outdated = update(records).where(~records.c.cold, records.c.vector_model != model)
        async with self._database.write() as connection:
            await connection.execute(outdated.values(vector=None, vector_model=None))

    async def missing(self, limit: int) -> list[Unembedded]:
        query = select(*records.c[Unembedded._fields]).where(~records.c.cold, records.c.vector_model.is_(None))
        async with self._database.read() as connection:
            rows = await connection.execute(query.order_by(records.c.seq.desc()).limit(limit))
            return list(map(Unembedded._make, rows))

    async def put(self, model: str, vectors: Mapping[int, bytes]) -> None:
        """A record that was erased or went cold meanwhile gets none."""
        statement = update(records).where(records.c.seq == bindparam("row"), ~records.c.cold)
        rows = [{"row": seq, "vector": vector, "vector_model": model} for seq, vector in vectors.items()]
        places = select(*records.c["workspace", "entity"]).where(records.c.seq.in_(vectors)).distinct()
        async with self._database.read() as connection:
            lanes = [lane(*place) for place in await connection.execute(places)]
        async with self._database.write(*lanes) as connection:
            await connection.execute(statement, rows)
