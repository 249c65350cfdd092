"""Embeddings of tool descriptions, by the hash of the model and the text."""

from collections.abc import Mapping, Sequence

from sqlalchemy import Column, LargeBinary, Table, Text, delete, insert, select

from contextengine.store.database import Database, metadata

vectors = Table(
    "vectors",
    metadata,
    Column("key", Text, primary_key=True),
    Column("vector", LargeBinary, nullable=False),
)

_KEYS_PER_QUERY = 500


class VectorCache:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        found: dict[str, bytes] = {}
        async with self._database.read() as connection:
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                query = select(vectors).where(vectors.c.key.in_(keys[start : start + _KEYS_PER_QUERY]))
                found.update((row.key, row.vector) for row in await connection.execute(query))
        return found

    async def put(self, fresh: Mapping[str, bytes]) -> None:
        async with self._database.write("vectors") as connection:
            await connection.execute(delete(vectors).where(vectors.c.key.in_(fresh)))
            await connection.execute(insert(vectors), [{"key": key, "vector": value} for key, value in fresh.items()])
