"""Runs a whole SQLite transaction in one trip to a thread. Through the async driver, each statement takes several.

The work is a coroutine, so that one set of queries serves both databases. It may await nothing but its connection.
"""

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncConnection

from contextengine.core.errors import StoreError

T = TypeVar("T")
Work = Callable[[AsyncConnection], Coroutine[Any, Any, T]]
Write = tuple[Work[Any], Future[Any]]

THREADS = 3


class Trips:
    """The threads, and their own connections."""

    def __init__(self, engine: Engine, failure: Callable[[BaseException], StoreError]) -> None:
        self._engine = engine
        self._failure = failure
        self._threads: ThreadPoolExecutor | None = None

    async def read(self, work: Work[T]) -> T:
        def run() -> T:
            with self._transaction("BEGIN") as connection:
                return _finish(work, connection)

        return await self._in_a_thread(run)

    async def write(self, writes: Sequence[Write]) -> None:
        """Commits them together. Each learns its outcome only then, and one that fails is undone alone."""
        await asyncio.shield(self._in_a_thread(lambda: self._commit(writes)))

    async def close(self) -> None:
        if threads := self._threads:
            self._threads = None
            await asyncio.to_thread(threads.shutdown)
            await asyncio.to_thread(self._engine.dispose)

    def _in_a_thread(self, run: Callable[[], T]) -> "asyncio.Future[T]":
        self._threads = self._threads or ThreadPoolExecutor(THREADS, "sqlite")
        return asyncio.get_running_loop().run_in_executor(self._threads, run)

    def _commit(self, writes: Sequence[Write]) -> None:
        wanted = [(work, outcome) for work, outcome in writes if outcome.set_running_or_notify_cancel()]
        values = {}
        try:
            with self._transaction("BEGIN IMMEDIATE") as connection:
                for work, outcome in wanted:
                    connection.exec_driver_sql("SAVEPOINT one")
                    try:
                        values[outcome] = _finish(work, connection)
                    except DBAPIError:  # it may have ended the whole transaction
                        raise
                    except Exception as error:  # noqa: BLE001 - raised again in the waiting task
                        connection.exec_driver_sql("ROLLBACK TO one")
                        outcome.set_exception(error)
                connection.commit()
        except Exception as error:  # noqa: BLE001 - as above
            for outcome in (outcome for _, outcome in wanted if not outcome.done()):
                outcome.set_exception(error)
        else:
            for outcome, value in values.items():
                outcome.set_result(value)

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                connection.exec_driver_sql(begin)
                yield connection
        except DBAPIError as error:
            raise self._failure(error.orig or error) from error


class _NeverWaiting:
    """What the queries use of an `AsyncConnection`, on a plain connection."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.dialect = connection.dialect

    async def execute(self, *given: Any) -> Any:
        return self._connection.execute(*given)

    async def scalar(self, *given: Any) -> Any:
        return self._connection.scalar(*given)

    async def scalars(self, *given: Any) -> Any:
        return self._connection.scalars(*given)


def _finish(work: Work[T], connection: Connection) -> T:
    running = work(cast(AsyncConnection, _NeverWaiting(connection)))
    try:
        running.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    running.close()
    raise RuntimeError("Work for one trip may await nothing but its connection.")
