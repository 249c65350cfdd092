"""A column of half-precision vectors: pgvector's `halfvec` on PostgreSQL, and plain bytes on SQLite."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, Double
from sqlalchemy.ext.asyncio import AsyncConnection
from sqlalchemy.types import UserDefinedType

_HALF = np.dtype("<f2")


class HalfVector(UserDefinedType[bytes]):
    cache_ok = True


class Probe(NamedTuple):
    """A query's unit vector, and the model that made it."""

    model: str
    vector: NDArray[np.float32]


def packed(vector: NDArray[np.float32]) -> bytes:
    return vector.astype(_HALF).tobytes()


def compared(connection: AsyncConnection, column: ColumnElement[bytes], probe: Probe) -> ColumnElement[Any]:
    """What to select for `cosines`. PostgreSQL works them out itself, so that no vector crosses the network."""
    if connection.dialect.name == "sqlite":
        return column
    return -column.op("<#>", return_type=Double)(packed(probe.vector))


async def cosines(connection: AsyncConnection, selected: Sequence[Any], probe: Probe) -> Sequence[float | None]:
    """None for a row with no vector."""
    return await asyncio.to_thread(_cosines, selected, probe) if connection.dialect.name == "sqlite" else selected


def _cosines(stored: Sequence[bytes | None], probe: Probe) -> list[float | None]:
    vectors = np.frombuffer(b"".join(filter(None, stored)), dtype=_HALF).reshape(-1, len(probe.vector))
    products = iter(np.einsum("ij,j->i", vectors, probe.vector, dtype=np.float32).tolist())
    return [next(products) if vector else None for vector in stored]
