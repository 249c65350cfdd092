"""Transactions on PostgreSQL. Advisory locks stand in for SQLite's one write lock, and split it into lanes."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

from sqlalchemy import event
from sqlalchemy.exc import DBAPIError, DisconnectionError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from contextengine.core.errors import StoreError
from contextengine.store.postgresql import dialect
from contextengine.store.postgresql.server import FAILURES, PostgresServer, lock_key
from contextengine.store.trips import Trips

_MAX_LANES = 32  # the server's table of locks is small
_GOING_AWAY = ("08", "57P", "53300")  # SQLSTATEs: a broken connection, a restart, no connection to spare
_EVERYTHING = lock_key("write")
_ALONE = f"SELECT pg_advisory_xact_lock({_EVERYTHING})"
_IN_LANES = (
    f"SELECT CASE lane WHEN {_EVERYTHING} THEN pg_advisory_xact_lock_shared(lane) ELSE pg_advisory_xact_lock(lane) END "
    "FROM unnest($1::bigint[]) AS lane"
)


class Postgresql:
    """The PostgreSQL backend."""

    has_lanes = True
    transactions = 7
    trips: Trips | None = None

    def __init__(self, url: str) -> None:
        self._server = PostgresServer(url)
        self.name = self._server.name
        self.engine = create_async_engine(
            dialect.URL,
            connect_args={"async_creator_fn": self._server.connect, "prepared_statement_cache_size": 500},
            isolation_level="AUTOCOMMIT",  # so that a lone read is one round trip
            hide_parameters=True,
            pool_size=2 * self.transactions + 2,
            max_overflow=0,
            pool_use_lifo=True,
        )
        event.listen(self.engine.sync_engine, "checkout", _replace_if_closed)
        self._snapshots = self.engine.execution_options(isolation_level="REPEATABLE READ")
        # Each statement then sees all that was committed while the transaction waited for its lock.
        self._writes = self.engine.execution_options(isolation_level="READ COMMITTED")

    async def open(self) -> None:
        await self._server.open()

    async def close(self) -> None:
        await self._server.close()
        await self.engine.dispose()

    def read(self) -> AbstractAsyncContextManager[AsyncConnection]:
        return self._connection(self.engine)

    def snapshot(self) -> AbstractAsyncContextManager[AsyncConnection]:
        return self._connection(self._snapshots)

    @asynccontextmanager
    async def write(self, lanes: Sequence[str]) -> AsyncIterator[AsyncConnection]:
        async with self._connection(self._writes) as connection:
            if 0 < len(lanes) <= _MAX_LANES:
                keys = [_EVERYTHING, *(lock_key(f"lane {lane}") for lane in lanes)]
                await connection.exec_driver_sql(_IN_LANES, (keys,))
            else:
                await connection.exec_driver_sql(_ALONE)
            yield connection
            await connection.commit()

    async def scrub(self, patience: float) -> bool:
        """The server's files, its log and its backups are beyond a client's reach."""
        return True

    def state(self) -> object:
        return True  # its connections come back by themselves

    def files(self) -> object:
        return True

    def job(self, name: str) -> AbstractAsyncContextManager[None]:
        return self._server.job(name)

    @asynccontextmanager
    async def _connection(self, engine: AsyncEngine) -> AsyncIterator[AsyncConnection]:
        self._server.require_up()
        try:
            async with engine.connect() as connection:
                yield connection
        except DBAPIError as error:
            state = getattr(error.orig, "sqlstate", None) or ""
            if error.connection_invalidated or state.startswith(_GOING_AWAY):
                raise self._server.unreachable(error.orig or error) from error
            raise StoreError(f"The database refused the work: {error.orig}.") from error
        except PoolTimeoutError:
            raise StoreError("The database is overloaded: no connection came free. Try again shortly.") from None
        except FAILURES as error:
            raise self._server.unreachable(error) from error


def _replace_if_closed(connection: Any, _record: Any, _proxy: Any) -> None:
    """The event loop has seen the socket close, so this costs no round trip."""
    if connection.driver_connection.is_closed():
        raise DisconnectionError
