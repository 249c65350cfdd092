"""The store in a SQLite file, safely beside other processes, or in this process's memory."""

import asyncio
import secrets
import sqlite3
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, nullcontext
from pathlib import Path
from typing import Any

from sqlalchemy import URL, create_engine, event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from contextengine.core.errors import StoreError
from contextengine.store.trips import THREADS, Trips

_BUSY_SECONDS = 30
_EMPTY_LOG = "PRAGMA wal_checkpoint(TRUNCATE)"


class Sqlite:
    """The SQLite backend. It has one write lock, so lanes mean nothing to it."""

    has_lanes = False
    transactions = 3

    def __init__(self, path: Path | None) -> None:
        """With no path, the database is in memory and ends with `close`."""
        self._path = path
        self.name = str(path or "in memory")
        self._shared_memory = f"file:/{secrets.token_hex(8)}?vfs=memdb"
        self._keep_alive: sqlite3.Connection | None = None
        self.engine = create_async_engine(
            URL.create("sqlite+aiosqlite", database=str(path or self._shared_memory)),
            connect_args={"timeout": _BUSY_SECONDS},
            hide_parameters=True,
            pool_size=self.transactions + 3,
            max_overflow=0,
        )
        plain = create_engine(
            self.engine.url.set(drivername="sqlite"),
            connect_args={"timeout": _BUSY_SECONDS},
            hide_parameters=True,
            pool_size=THREADS,
        )
        self.trips: Trips | None = Trips(plain, self._failure)
        for engine in (self.engine.sync_engine, plain):
            event.listen(engine, "connect", _configure)
            if path is None:
                event.listen(engine, "do_connect", self._point_at_memory)

    async def open(self) -> None:
        try:
            if self._path:
                await asyncio.to_thread(_prepare, self._path)
            else:  # the memory is freed with its last connection, and the pool may drop all of its own
                self._keep_alive = sqlite3.connect(self._shared_memory, uri=True, check_same_thread=False)
        except (OSError, sqlite3.Error) as error:
            raise self._failure(error) from error

    async def close(self) -> None:
        if self.trips:
            await self.trips.close()
        await self.engine.dispose()
        if self._keep_alive:
            self._keep_alive.close()

    @asynccontextmanager
    async def read(self) -> AsyncIterator[AsyncConnection]:
        try:
            async with self.engine.connect() as connection:
                yield connection
        except DBAPIError as error:
            raise self._failure(error.orig or error) from error

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[AsyncConnection]:
        async with self.read() as connection:
            await connection.exec_driver_sql("BEGIN")
            yield connection

    @asynccontextmanager
    async def write(self, lanes: Sequence[str]) -> AsyncIterator[AsyncConnection]:
        async with self.read() as connection:
            await connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            await connection.commit()

    async def scrub(self, patience: float) -> bool:
        try:
            if self._path:
                await asyncio.to_thread(_scrub, self._path, patience)
        except TimeoutError:
            return False
        except sqlite3.Error as error:
            raise self._failure(error) from error
        return True

    def job(self, name: str) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    def _point_at_memory(self, _dialect: Any, _record: Any, arguments: list[Any], options: dict[str, Any]) -> None:
        arguments[0], options["uri"] = self._shared_memory, True

    def _failure(self, cause: BaseException) -> StoreError:
        remedy = " Check the folder's permissions and free space, or choose another with --data-dir."
        return StoreError(f"Cannot use the database {self.name}: {cause}.{remedy if self._path else ''}")


def _prepare(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():  # closing a descriptor would drop the locks that this process holds on the file
        path.touch(mode=0o600)
    with closing(sqlite3.connect(path)) as connection:
        _retry_while_busy(connection, "PRAGMA journal_mode=WAL", _BUSY_SECONDS)


def _scrub(path: Path, patience: float) -> None:
    # Writers wait for as long as a checkpoint does, so it tries often and briefly.
    with closing(sqlite3.connect(path, timeout=0.1, isolation_level=None)) as connection:
        # The log is emptied first too, or each try would add a copy of the database to one that cannot be emptied.
        for statement in (_EMPTY_LOG, "PRAGMA secure_delete=ON", "VACUUM", _EMPTY_LOG):
            _retry_while_busy(connection, statement, patience)


def _retry_while_busy(connection: sqlite3.Connection, statement: str, seconds: float) -> None:
    """For the statements that ignore the busy timeout."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            answer = connection.execute(statement).fetchall()
            if statement != _EMPTY_LOG or not answer[0][0]:
                return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
        if time.monotonic() > deadline:
            raise TimeoutError("another process keeps it locked")
        time.sleep(0.02)


def _configure(connection: Any, _record: Any) -> None:
    connection.isolation_level = None  # `write` begins its own transactions
    cursor = connection.cursor()
    for pragma in ("foreign_keys=ON", "secure_delete=ON", "synchronous=NORMAL"):
        cursor.execute(f"PRAGMA {pragma}")
    cursor.close()
