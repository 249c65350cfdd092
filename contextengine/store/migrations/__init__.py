"""Brings a database up to this version's schema. Revisions are numbered files in `versions/`."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from importlib import import_module
from pathlib import Path

from sqlalchemy import Connection, inspect, text
from sqlalchemy.ext.asyncio import AsyncConnection

from contextengine.core.errors import StoreError

Transaction = Callable[[], AbstractAsyncContextManager[AsyncConnection]]

_FOLDER = Path(__file__).parent


async def migrate(name: str, read: Transaction, write: Transaction) -> None:
    known = sorted(file.name[:4] for file in (_FOLDER / "versions").glob("[0-9]*.py"))
    async with read() as connection:
        current = await connection.run_sync(_revision)
    if current == known[-1]:
        return
    if current is not None and current not in known:
        raise StoreError(f"{name} was written by a newer contextengine. Upgrade, or use another database.")
    # Slow to import: so only now, and not while other processes wait for the lock.
    await asyncio.to_thread(import_module, "alembic.command")
    async with write() as connection:
        if await connection.run_sync(_revision) != known[-1]:  # another process may have been first
            await connection.run_sync(_upgrade)


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.execute(text("SELECT version_num FROM alembic_version")).scalar()


def _upgrade(connection: Connection) -> None:
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(_FOLDER).replace("%", "%%"))
    command.upgrade(settings, "head")
