"""Opens the database, safely beside other processes, and hands out transactions."""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Insert, MetaData, Table, event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from contextengine.core.errors import StoreError
from contextengine.core.payloads import Json
from contextengine.store.migrations import migrate

metadata = MetaData()

FILE_NAME = "contextengine.db"
_BUSY_SECONDS = 30
_SCRUB_SECONDS = 2  # writers wait for as long as a scrub waits for a reader

Check = Callable[[AsyncConnection, Sequence[Json]], Awaitable[None]]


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
        self._checks: dict[Table, Check] = {}
        self._unchecked: dict[Table, list[Json]] = {}
        event.listen(self._engine.sync_engine, "after_cursor_execute", self._note_inserts)

    def check_inserts(self, table: Table, check: Check) -> None:
        """Runs `check` on the rows that any transaction put into the table, just before it commits."""
        self._checks[table] = check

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
    async def snapshot(self) -> AsyncIterator[AsyncConnection]:
        """For several reads that have to agree with one another."""
        async with self.read() as connection:
            await connection.exec_driver_sql("BEGIN")
            yield connection

    @asynccontextmanager
    async def write(self) -> AsyncIterator[AsyncConnection]:
        """A transaction that holds the write lock from its start, so that a read-then-write never loses a race."""
        async with self._writer, self.read() as connection:
            await connection.exec_driver_sql("BEGIN IMMEDIATE")
            try:
                yield connection
                for table, rows in self._unchecked.items():
                    await self._checks[table](connection, rows)
            finally:
                self._unchecked = {}
            await connection.commit()

    async def scrub(self) -> bool:
        """Takes what was deleted out of the files' bytes. False while a reader still holds an older snapshot."""
        async with self._writer:
            try:
                return await asyncio.to_thread(_scrub, self.path)
            except sqlite3.Error as error:
                if _is_busy(error):
                    return False
                raise self._failure(error) from error

    def _note_inserts(self, _connection: Any, _cursor: Any, _sql: str, _values: Any, context: Any, _many: bool) -> None:
        statement = context.invoked_statement
        if isinstance(statement, Insert) and statement.table in self._checks:
            self._unchecked.setdefault(statement.table, []).extend(context.compiled_parameters)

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
            if not _is_busy(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def _scrub(path: Path) -> bool:
    with closing(sqlite3.connect(path, timeout=_SCRUB_SECONDS, isolation_level=None)) as connection:

        def empty_log() -> bool:
            return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

        if not empty_log():  # first, or each try would add a copy of the database to a log that cannot be emptied
            return False
        connection.execute("PRAGMA secure_delete=ON")
        connection.execute("VACUUM")
        return empty_log()


def _is_busy(error: sqlite3.Error) -> bool:
    return error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY


def _configure(connection: Any, _record: Any) -> None:
    connection.isolation_level = None  # `write` begins its own transactions
    cursor = connection.cursor()
    for pragma in ("foreign_keys=ON", "secure_delete=ON", "synchronous=NORMAL"):
        cursor.execute(f"PRAGMA {pragma}")
    cursor.close()
