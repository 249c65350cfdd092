"""Copies a SQLite store into PostgreSQL: every table, in one transaction."""

import importlib
import pkgutil
from collections.abc import Sequence

from sqlalchemy import Table, func, literal, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from contextengine import store
from contextengine.core.errors import ConfigError
from contextengine.core.payloads import Json
from contextengine.store.database import Database, metadata
from contextengine.store.records.index import posting_insert
from contextengine.store.records.tables import record_terms
from contextengine.store.tombstones import tombstones

_ROWS_AT_ONCE = 1000


def all_tables() -> list[Table]:
    """Each after those that it refers to. A table is known once its module is imported."""
    for module in pkgutil.walk_packages(store.__path__, f"{store.__name__}."):
        if module.name.split(".")[2] not in ("migrations", "postgresql"):  # they define no table
            importlib.import_module(module.name)
    return metadata.sorted_tables


async def copy_store(source: Database, target: Database) -> dict[str, int]:
    """Returns how many rows each table had. Rows that a replica writes just by starting, such as listings, stay."""
    tables = all_tables()
    async with source.snapshot() as reading, target.write() as writing:
        for table in tables:
            if not _merges(table) and await writing.scalar(select(literal(1)).select_from(table).limit(1)):
                raise ConfigError(
                    f"Nothing was copied: {target.name} is in use already (it has {table.name}). Give a new database, "
                    "or add the records alone with `memory export` and `memory import`."
                )
        return {table.name: await _copy(table, reading, writing) for table in tables}


def _merges(table: Table) -> bool:
    """Whether rows can join the target's own. Numbered rows would collide, keyless ones double, erased ones return."""
    return bool(table.primary_key) and table.autoincrement_column is None and table is not tombstones


async def _copy(table: Table, reading: AsyncConnection, writing: AsyncConnection) -> int:
    query = select(table).order_by(table.c.seq) if table is record_terms else select(table)
    copied = 0
    async with reading.stream(query) as rows:
        async for part in rows.mappings().partitions(_ROWS_AT_ONCE):
            await _insert(table, writing, [dict(row) for row in part])
            copied += len(part)
    if copied and (number := table.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(table.name, number.name)
        await writing.execute(select(func.setval(sequence, func.max(number))))
    return copied


async def _insert(table: Table, connection: AsyncConnection, rows: Sequence[Json]) -> None:
    if table is record_terms:
        await connection.execute(*posting_insert(connection.dialect.name, rows))
    else:
        await connection.execute(insert(table).on_conflict_do_nothing(), rows)
