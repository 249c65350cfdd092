"""Embeddings of tool descriptions, by the hash of the model and the text."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager

from sqlalchemy import Column, LargeBinary, Table, Text, delete, insert, select

from contextengine.store.database import Store, batches, metadata

vectors = Table(
    "vectors",
    metadata,
    Column("key", Text, primary_key=True),
    Column("vector", LargeBinary, nullable=False),
)


class VectorCache(Store):
    def job(self) -> AbstractAsyncContextManager[None]:
        """Held while vectors are made, so that another process finds them here and does not make them too."""
        return self._database.job("tool vectors")

    async def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        queries = (select(vectors).where(vectors.c.key.in_(some)) for some in batches(keys))
        return {key: vector for query in queries for key, vector in await self._database.rows(query)}

    async def put(self, fresh: Mapping[str, bytes]) -> None:
        async with self._database.write("vectors") as connection:
            await connection.execute(delete(vectors).where(vectors.c.key.in_(fresh)))
            await connection.execute(insert(vectors), [{"key": key, "vector": value} for key, value in fresh.items()])
