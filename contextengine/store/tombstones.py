"""Tombstones: what stays of an erasure for a day, so that work which was under way cannot bring anything back.

A tombstone holds record ids, which are random, and salted hashes of the entity's name. It holds no text.
"""

import hashlib
import secrets
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from sqlalchemy import JSON, Boolean, Column, Double, Index, Integer, Table, Text, delete, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from contextengine.core.scope import Scope
from contextengine.store.database import metadata, scoped_columns

tombstones = Table(
    "tombstones",
    metadata,
    *scoped_columns(),
    Column("erased", Double, nullable=False),
    Column("entity_hash", Text, nullable=False),
    Column("name_hash", Text),
    Column("name_length", Integer),
    Column("pending", Boolean, nullable=False),
    Column("record_ids", JSON, nullable=False),
    Index("tombstones_by_time", "erased"),
)

_KEPT_SECONDS = 24 * 3600
_COMMIT_SECONDS = 30

_began: ContextVar[float | None] = ContextVar("began", default=None)


class Tombstone(NamedTuple):
    id: str
    """Also the salt."""
    workspace: str
    role: str | None
    """Whose traces and results the erasure reached; None is everyone's."""
    erased: float
    name_hash: str | None
    name_length: int | None
    record_ids: list[str]

    def is_name(self, text: str) -> bool:
        return _hash(self.id, text) == self.name_hash


@contextmanager
def under_way() -> Iterator[None]:
    """Marks when a call began. What it stores is checked against every erasure since then."""
    token = _began.set(_began.get() or time.time())
    try:
        yield
    finally:
        _began.reset(token)


def work_began() -> float:
    return _began.get() or time.time()


async def add_tombstone(
    connection: AsyncConnection, reach: Scope, entity: str, ids: Collection[str], name: str | None
) -> str:
    """Returns the id for `set_erased_time`. `name`, in lower case, is what no row written late may hold."""
    salt = secrets.token_hex(16)
    row = {
        "id": salt,
        "workspace": reach.workspace,
        "role": reach.role,
        "erased": time.time() + _COMMIT_SECONDS,
        "entity_hash": _hash(salt, entity),
        "name_hash": name and _hash(salt, name),
        "name_length": name and len(name),
        "pending": True,
        "record_ids": list(ids),
    }
    await connection.execute(insert(tombstones), row)
    return salt


async def set_erased_time(connection: AsyncConnection, id: str) -> None:
    """Replaces the estimated time after the commit, until which new work could still read what was erased."""
    await connection.execute(update(tombstones).where(tombstones.c.id == id).values(erased=time.time()))


async def since(connection: AsyncConnection, moment: float) -> list[Tombstone]:
    query = select(*tombstones.c[Tombstone._fields]).where(tombstones.c.erased >= moment)
    return list(map(Tombstone._make, await connection.execute(query)))


async def erased_since(connection: AsyncConnection, workspace: str, entity: str, began: float) -> bool:
    """Whether the entity, or any record of it, was erased after some work on it began."""
    query = select(*tombstones.c["id", "entity_hash"])
    rows = await connection.execute(query.where(tombstones.c.workspace == workspace, tombstones.c.erased >= began))
    return any(_hash(salt, entity) == hashed for salt, hashed in rows)


async def any_erased_since(connection: AsyncConnection, workspace: str, began: float) -> bool:
    """Whether anything in the workspace was erased since then. For text that may mention any entity."""
    return any(tombstone.workspace == workspace for tombstone in await since(connection, began))


async def drop_old(connection: AsyncConnection) -> None:
    old = tombstones.c.erased < time.time() - _KEPT_SECONDS
    await connection.execute(delete(tombstones).where(old, ~tombstones.c.pending))


def _hash(salt: str, name: str) -> str:
    return hashlib.sha256(f"{salt}{name}".encode("utf-8", "replace")).hexdigest()
