"""The store in a SQLite file, safely beside other processes, or in this process's memory."""

import asyncio
import logging
import os
import secrets
import sqlite3
import subprocess
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from sqlalchemy import URL, create_engine, event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from contextengine.core.errors import StoreError, StoreUnreachable
from contextengine.core.payloads import digest
from contextengine.store import scrub
from contextengine.store.trips import THREADS, Trips

log = logging.getLogger(__name__)

_BUSY_SECONDS = 30
_JOB_POLL_SECONDS = 0.5
LOGS = ("-wal", "-shm")
DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_OF_THE_MACHINE = (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM)


class Sqlite:
    """The SQLite backend. It has one write lock, so lanes mean nothing to it."""

    has_lanes = False
    transactions = 3

    def __init__(self, path: Path | None) -> None:
        """With no path, the database is in memory and ends with `close`."""
        self._path = path
        self.name = str(path or "in memory")
        self._shared_memory = f"file:/{secrets.token_hex(8)}?vfs=memdb"
        self._files: tuple[int | None, ...] = ()
        self._last_failure = ""
        self._is_broken = False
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
                before, self._files = self._files, ()
                await asyncio.to_thread(_prepare, self._path, before)
                async with self.read() as connection:  # it stays in the pool, and so the log stays too
                    await connection.exec_driver_sql("PRAGMA schema_version")
                self._files, self._is_broken = _identity(self._path), False
            else:  # the memory is freed with its last connection, and the pool may drop all of its own
                self._keep_alive = sqlite3.connect(self._shared_memory, uri=True, check_same_thread=False)
        except (OSError, sqlite3.Error) as error:
            raise self._failure(error) from error

    def state(self) -> object:
        is_there = self._path is None or _identity(self._path) == self._files
        return self._files if is_there and not self._is_broken else None

    def files(self) -> object:
        return _identity(self._path) if self._path else self._files

    async def close(self) -> None:
        await self._save_a_deleted_log()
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
            return self._path is None or await asyncio.to_thread(_scrub, self._path, patience)
        except OSError as error:
            raise self._failure(error) from error

    @asynccontextmanager
    async def job(self, name: str) -> AsyncIterator[None]:
        """The system frees the lock when its process dies."""
        if self._path is None:
            yield
            return
        file = self._path.with_name(f"job-{digest([self._path.name, name])[:16]}.lock")
        lock = (await asyncio.to_thread(import_module, "filelock")).FileLock(file, thread_local=False)
        try:
            while not await asyncio.to_thread(_try_to_lock, lock):
                await asyncio.sleep(_JOB_POLL_SECONDS)
            yield
        finally:
            await asyncio.to_thread(lock.release)

    async def _save_a_deleted_log(self) -> None:
        """An open connection still has it. Once a new log is in use, its frames would be taken for that one's."""
        if not (self._path and self._files):
            return
        file, log_file = _identity(self._path)
        if file == self._files[0] and log_file is None:
            with suppress(StoreError):
                async with self.read() as connection:
                    await connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def _point_at_memory(self, _dialect: Any, _record: Any, arguments: list[Any], options: dict[str, Any]) -> None:
        arguments[0], options["uri"] = self._shared_memory, True

    def _failure(self, cause: BaseException) -> StoreError:
        """One that the machine has caused is logged once, and has the connections made anew."""
        code = code_of(cause)
        if code in DAMAGE:
            message = f"The database {self.name} is corrupt ({cause}). Run `contextengine doctor --repair`."
        else:
            remedy = " Check the folder's permissions and free space, or choose another with --data-dir."
            message = f"Cannot use the database {self.name}: {cause}.{remedy if self._path else ''}"
        is_broken = code in (*DAMAGE, *_OF_THE_MACHINE) or (
            isinstance(cause, OSError) and not isinstance(cause, TimeoutError)
        )
        if not (self._path and (is_broken or code == sqlite3.SQLITE_FULL)):
            return StoreError(message)
        if self._files and message != self._last_failure:
            log.warning("%s", message)
        self._last_failure, self._is_broken = message, self._is_broken or is_broken
        return StoreUnreachable(message)


def code_of(error: BaseException) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _identity(path: Path) -> tuple[int | None, ...]:
    """Which files stand at the paths of the database and its log."""

    def number(suffix: str) -> int | None:
        try:
            return os.stat(f"{path}{suffix}").st_ino  # noqa: PTH116 - before every transaction, so no Path is built
        except OSError:
            return None

    return number(""), number(LOGS[0])


def _try_to_lock(lock: Any) -> bool:
    try:
        Path(lock.lock_file).parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # or the library makes it public
        lock.acquire(blocking=False)
    except TimeoutError:
        return False
    except (OSError, NotImplementedError):  # work that needs the folder finds that out for itself
        pass
    return True


def _prepare(path: Path, before: tuple[int | None, ...]) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file, log_file = _identity(path)
    if before and file != before[0] and log_file == before[1]:  # the old file's log would corrupt the new one
        for suffix in LOGS:
            Path(f"{path}{suffix}").unlink(missing_ok=True)
    if not path.exists():  # closing a descriptor would drop the locks that this process holds on the file
        path.touch(mode=0o600)
    with closing(sqlite3.connect(path)) as connection:
        scrub.retry_while_busy(connection, "PRAGMA journal_mode=WAL", _BUSY_SECONDS)


def _scrub(path: Path, patience: float) -> bool:
    command = [sys.executable, "-I", "-S", scrub.__file__, str(path), str(patience)]
    ended = subprocess.run(command, input="", capture_output=True, text=True, errors="replace", check=False)
    if ended.stdout not in (scrub.DONE, scrub.BUSY):
        raise OSError(ended.stderr.strip() or f"its scrub ended with status {ended.returncode}")
    return ended.stdout == scrub.DONE


def _configure(connection: Any, _record: Any) -> None:
    connection.isolation_level = None  # `write` begins its own transactions
    cursor = connection.cursor()
    for pragma in ("foreign_keys=ON", "secure_delete=ON", "synchronous=NORMAL"):
        cursor.execute(f"PRAGMA {pragma}")
    cursor.close()
