"""Makes values arrive from PostgreSQL as they do from SQLite."""

import struct
from array import array

import asyncpg

from contextengine.store.postgresql.requirements import vector_schema

_HEADER = struct.Struct(">HH")  # of a halfvec: its dimensions, and a field that is not used


async def install(connection: asyncpg.Connection) -> None:
    # A sum of integers is `numeric`, which would arrive as a Decimal.
    await connection.set_type_codec("numeric", schema="pg_catalog", encoder=str, decoder=_number)
    await connection.set_type_codec(
        "halfvec",
        schema=await vector_schema(connection),
        encoder=lambda halves: _HEADER.pack(len(halves) // 2, 0) + _swapped(halves),
        decoder=lambda wire: _swapped(wire[_HEADER.size :]),
        format="binary",
    )


def _number(text: str) -> int | float:
    return int(text) if text.lstrip("-").isdigit() else float(text)


def _swapped(halves: bytes) -> bytes:
    """Between the store's little-endian order and the protocol's."""
    values = array("H", halves)
    values.byteswap()
    return values.tobytes()
