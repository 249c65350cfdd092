"""Opens the database, safely beside other processes, and hands out transactions."""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any

from sqlalchemy import URL, MetaData, event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from contextengine.core.errors import StoreError
from contextengine.store.migrations import migrate

metadata = MetaData()

FILE_NAME = "contextengine.db"
_BUSY_SECONDS = 30


class Database:
    def __init__(self, data_dir: Path) -> None:
        self.path = data_dir / FILE_NAME
        self._engine = create_async_engine(
            URL.create("sqlite+aiosqlite", database=str(self.path)),
            connect_args={"timeout": _BUSY_SECONDS},
            hide_parameters=True,
            pool_size=4,
            max_overflow=0,
        )
        event.listen(self._engine.sync_engine, "connect", _configure)
        # Writers of one process queue here, in order, rather than poll SQLite's lock.
        self._writer = asyncio.Lock()

    async def open(self) -> None:
        try:
            await asyncio.to_thread(_prepare, self.path)
        except (OSError, sqlite3.Error) as error:
            raise self._failure(error) from error
        await migrate(self)

    async def close(self) -> None:
        await self._engine.dispose()

    @asynccontextmanager
    async def read(self) -> AsyncIterator[AsyncConnection]:
        try:
            async with self._engine.connect() as connection:
                yield connection
        except DBAPIError as error:
            raise self._failure(error.orig or error) from error

    @asynccontextmanager
    async def write(self) -> AsyncIterator[AsyncConnection]:
        """A transaction that holds the write lock from its start, so that a read-then-write never loses a race."""
        async with self._writer, self.read() as connection:
            await connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            await connection.commit()

    def _failure(self, cause: BaseException) -> StoreError:
        return StoreError(
            f"Cannot use the database {self.path}: {cause}. "
            "Check the folder's permissions and free space, or choose another with --data-dir."
        )


def _prepare(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():  # closing a descriptor would drop the locks that this process holds on the file
        path.touch(mode=0o600)
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            with closing(sqlite3.connect(path)) as connection:
                connection.execute("PRAGMA journal_mode=WAL")
            return
        except sqlite3.OperationalError as error:  # the switch to WAL ignores the busy timeout
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def _configure(connection: Any, _record: Any) -> None:
    connection.isolation_level = None  # `write` begins its own transactions
    cursor = connection.cursor()
    for pragma in ("foreign_keys=ON", "secure_delete=ON", "synchronous=NORMAL"):
        cursor.execute(f"PRAGMA {pragma}")
    cursor.close()
