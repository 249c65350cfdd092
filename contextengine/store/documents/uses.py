"""Which sources were useful for which searches. Deleting a row is all it takes to unlearn it."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Column, Double, Index, Integer, LargeBinary, Table, Text, case, delete, insert, select, update

from contextengine.core.payloads import digest
from contextengine.core.scope import Scope
from contextengine.store.database import Store, metadata, scoped_columns

passage_uses = Table(
    "passage_uses",
    metadata,
    *scoped_columns(),
    Column("query", Text, nullable=False),
    Column("corpus", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("times", Integer, nullable=False),
    Column("used", Double, nullable=False),  # when the search ran, so that an erasure since then takes the row back
    Column("model", Text),
    Column("vector", LargeBinary),
    Index("passage_uses_by_time", "workspace", "used"),
)

MAX_USES = 1000
"""For each workspace. The least recently repeated go first."""


class PassageUse(NamedTuple):
    query: str
    corpus: str
    source: str
    used: float
    vector: bytes | None
    times: int = 1


class PassageUses(Store):
    """The searches and the sources that proved useful, which document ranking learns from."""

    async def add(self, scope: Scope, uses: Sequence[PassageUse], model: str) -> None:
        column = passage_uses.c
        async with self._database.write() as connection:
            for use in uses:
                key = digest([scope.workspace, scope.role, use.query, use.corpus, use.source])
                fresh = {"used": use.used} | ({"model": model, "vector": use.vector} if use.vector else {})
                again = update(passage_uses).where(column.id == key).values(times=column.times + 1, **fresh)
                if not (await connection.execute(again)).rowcount:
                    row = {"id": key, "workspace": scope.workspace, "role": scope.role, **use._asdict(), **fresh}
                    await connection.execute(insert(passage_uses), row)
            oldest = select(column.id).where(column.workspace == scope.workspace).order_by(column.used.desc())
            await connection.execute(delete(passage_uses).where(column.id.in_(oldest.offset(MAX_USES))))

    async def of(self, workspace: str, corpus_ids: Collection[str], model: str) -> list[PassageUse]:
        """With the vectors that this model made."""
        column = passage_uses.c
        vector = case((column.model == model, column.vector))
        query = select(*column["query", "corpus", "source", "used"], vector, column.times)
        rows = await self._database.rows(query.where(column.workspace == workspace, column.corpus.in_(corpus_ids)))
        return list(map(PassageUse._make, rows))
