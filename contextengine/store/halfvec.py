"""A column of half-precision vectors: pgvector's `halfvec` on PostgreSQL, and plain bytes on SQLite."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Double
from sqlalchemy.ext.asyncio import AsyncConnection
from sqlalchemy.types import UserDefinedType

from contextengine.search.vectors import Vectors, cosines, packed, unpacked


class HalfVector(UserDefinedType[bytes]):
    cache_ok = True


class Probe(NamedTuple):
    """A query's unit vector, and the model that made it."""

    model: str
    vector: Vectors


def compared(connection: AsyncConnection, column: ColumnElement[bytes], probe: Probe) -> ColumnElement[Any]:
    """What to select for `as_cosines`. PostgreSQL works them out itself, so that no vector crosses the network."""
    if connection.dialect.name == "sqlite":
        return column
    return -column.op("<#>", return_type=Double)(packed(probe.vector))


async def as_cosines(connection: AsyncConnection, selected: Sequence[Any], probe: Probe) -> Sequence[float | None]:
    """The cosines from what `compared` selected. None for a row with no vector."""
    if connection.dialect.name != "sqlite" or not any(selected):
        return selected
    found = iter(await asyncio.to_thread(lambda: cosines(probe.vector, unpacked([*filter(None, selected)])).tolist()))
    return [next(found) if vector else None for vector in selected]
