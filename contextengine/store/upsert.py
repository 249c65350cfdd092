"""An insert that becomes an update when the primary key is taken, in one statement on either database."""

from collections.abc import Callable, Mapping
from typing import Any

from sqlalchemy import Insert, Table
from sqlalchemy.dialects import sqlite
from sqlalchemy.ext.asyncio import AsyncConnection


def upsert(
    connection: AsyncConnection, table: Table, changes: Callable[[Any], Mapping[str, Any]] | None = None
) -> Insert:
    """The new row replaces the old. Or `changes` takes the new row's columns and gives what to set in the old one:

    `upsert(connection, uses, lambda new: {"times": uses.c.times + new.times})`
    """
    statement: Any = sqlite.insert(table)
    if connection.dialect.name == "postgresql":
        from sqlalchemy.dialects import postgresql  # slow to import

        statement = postgresql.insert(table)
    new = statement.excluded
    values = changes(new) if changes else {column.name: new[column.name] for column in table.c}
    return statement.on_conflict_do_update(index_elements=table.primary_key.columns, set_=values)  # type: ignore[no-any-return]
