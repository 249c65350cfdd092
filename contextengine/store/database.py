"""The database, on SQLite or PostgreSQL, and the helpers that every table's queries share."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar
from weakref import WeakValueDictionary

from sqlalchemy import Column, ColumnElement, Connection, Executable, Insert, MetaData, Table, Text, event, text
from sqlalchemy.dialects import sqlite
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from contextengine.config.database import IN_MEMORY, POSTGRESQL, normal_location
from contextengine.core.advice import missing_extra
from contextengine.core.background import Background
from contextengine.core.errors import ConfigError, ContextEngineError, StoreError, StoreUnreachable
from contextengine.core.payloads import Json
from contextengine.core.scope import Scope
from contextengine.store.migrations import migrate
from contextengine.store.sqlite import Sqlite
from contextengine.store.trips import Trips, Work, Write

Transaction = AbstractAsyncContextManager[AsyncConnection]
T = TypeVar("T")

log = logging.getLogger(__name__)

_VALUES_PER_QUERY = 500
_RETRY_SECONDS = 0.25

metadata = MetaData()

FILE_NAME = "contextengine.db"

Check = Callable[[AsyncConnection, Sequence[Json]], Awaitable[None]]


class Backend(Protocol):
    """What differs between SQLite and PostgreSQL, apart from the SQL that SQLAlchemy writes.

    `Database` says what each method promises. Every failure is raised as a `StoreError`.
    """

    name: str
    engine: AsyncEngine
    has_lanes: bool
    trips: Trips | None
    transactions: int
    """How many snapshots may be open at once, and how many writes."""

    async def open(self) -> None: ...
    async def close(self) -> None: ...
    def state(self) -> object:
        """None if it has to be opened again, and another value whenever its files are others."""

    def files(self) -> object:
        """What `state` would be if it were open on the files that are there now."""

    def read(self) -> Transaction: ...
    def snapshot(self) -> Transaction: ...
    def write(self, lanes: Sequence[str]) -> Transaction: ...
    async def scrub(self, patience: float) -> bool: ...
    def job(self, name: str) -> AbstractAsyncContextManager[None]: ...


def scoped_columns() -> list[Column[str]]:
    """The columns of a table whose rows each have an id and belong to one scope."""
    return [Column("id", Text, primary_key=True), Column("workspace", Text, nullable=False), Column("role", Text)]


def in_scope(table: Table, scope: Scope) -> ColumnElement[bool]:
    """The rows that a scope may see: a role's own, or the whole workspace for the owner."""
    in_workspace = table.c.workspace == scope.workspace
    return of_its_entities(
        table, scope, in_workspace if scope.role is None else in_workspace & (table.c.role == scope.role)
    )


def of_its_entities(table: Table, scope: Scope, chosen: ColumnElement[bool]) -> ColumnElement[bool]:
    """Narrows the chosen rows to a turn's entities, in a table that files its rows by entity."""
    if scope.entities is None or "entity" not in table.c:
        return chosen
    # Added to, so that SQLite does not go through the whole entity to find a row by its id.
    return chosen & (table.c.entity + "").in_(scope.entities)


def batches(values: Collection[T]) -> Iterator[list[T]]:
    """Splits values into lists that are short enough for an IN clause."""
    listed = list(values)
    return (listed[start : start + _VALUES_PER_QUERY] for start in range(0, len(listed), _VALUES_PER_QUERY))


def upsert(
    connection: AsyncConnection, table: Table, changes: Callable[[Any], Mapping[str, Any]] | None = None
) -> Insert:
    """An insert whose row replaces the old one. Or `changes` takes the new row's columns and gives what to set:

    `upsert(connection, uses, lambda new: {"times": uses.c.times + new.times})`
    """
    statement: Any = sqlite.insert(table)
    if connection.dialect.name == "postgresql":
        from sqlalchemy.dialects import postgresql  # slow to import

        statement = postgresql.insert(table)
    new = statement.excluded
    values = changes(new) if changes else {column.name: new[column.name] for column in table.c}
    return statement.on_conflict_do_update(index_elements=table.primary_key.columns, set_=values)  # type: ignore[no-any-return]


class Database:
    """The open database. It hands out transactions that mean the same on SQLite and PostgreSQL."""

    def __init__(self, data_dir: Path, location: str | None = None) -> None:
        """`location` is the `database` setting: a PostgreSQL URL, a file (within `data_dir` if relative) or memory."""
        try:
            location = normal_location(location or FILE_NAME)
        except ValueError as error:
            raise ConfigError(f'"database": {error}.') from None
        self.on_server = on_server = location.startswith(POSTGRESQL)
        self.path = None if on_server or location == IN_MEMORY else data_dir / location
        self._backend = _postgresql(location) if on_server else Sqlite(self.path)
        self.name = self._backend.name
        """Without any password."""
        # Writers of one process queue here, in order, and neither poll a lock nor hold a connection while they wait.
        self._queues: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        # Transactions leave some connections free, or a relayed call's token check would queue behind every recall.
        self._snapshots = asyncio.Semaphore(self._backend.transactions)
        self._writes = asyncio.Semaphore(self._backend.transactions)
        self._waiting: list[Write] = []
        self.on_reopening: list[Callable[[], object]] = []
        """For what holds something of the database, which may now be another."""
        self._is_in_use = False
        self._outage: str | None = None
        self._tried = 0.0
        self._opening = Background()
        self._reopening: asyncio.Task[None] | None = None
        self._checks: dict[Table, Check] = {}
        self._unchecked: dict[Connection | None, dict[Table, list[Json]]] = {}
        event.listen(self._backend.engine.sync_engine, "after_cursor_execute", self._note_inserts)

    def check_inserts(self, table: Table, check: Check) -> None:
        """Runs `check` on the rows that any transaction put into the table, just before it commits."""
        self._checks[table] = check

    async def open(self, *, may_fail: bool = False) -> None:
        """If it `may_fail`, each use raises StoreUnreachable until a later try has opened it."""
        self._is_in_use = True
        try:
            await self._open()
        except StoreError as error:
            if not may_fail:
                raise
            self._outage = str(error)
            log.warning("Going on without memory and traces. %s", error)

    async def close(self) -> None:
        self._is_in_use = False
        await self._opening.close()
        await self._backend.close()

    async def _open(self) -> None:
        self._tried = time.monotonic()
        try:
            await self._backend.open()
            await migrate(self.name, self._backend.read, partial(self._backend.write, ()))
        except StoreError:
            await self._backend.close()  # or its connection would keep another process from mending the files
            raise
        self._outage = None

    async def _usable(self) -> object:
        """The backend's state, once it is open: again, after a failure or if its file is gone or replaced."""
        if self._outage is None and ((state := self._backend.state()) is not None or not self._is_in_use):
            return state
        if self._reopening is None or self._reopening.done():
            is_due = self._outage is None or time.monotonic() - self._tried >= _RETRY_SECONDS
            self._reopening = self._opening.spawn(self._reopen()) if is_due and self._is_in_use else None
        if self._reopening:
            await asyncio.wait([self._reopening])
        if self._outage:
            raise StoreUnreachable(self._outage)
        return self._backend.state()

    async def _reopen(self) -> None:
        before, self._outage = self._outage, self._outage or "The database is being opened again. Try again shortly."
        try:
            await self._backend.close()
            await self._open()
        except ContextEngineError as error:
            self._outage = str(error)
            return
        log.log(logging.WARNING if before else logging.INFO, "The database %s is open again.", self.name)
        for listener in self.on_reopening:
            listener()

    def _confirm(self, state: object) -> None:
        """A write to a file that has been deleted succeeds, and is lost."""
        if self._is_in_use and self._backend.files() != state:
            raise StoreUnreachable(
                f"The database {self.name} was deleted or replaced during a write, which may be lost. Try again."
            )

    async def __aenter__(self) -> Self:
        try:
            await self.open()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @asynccontextmanager
    async def read(self) -> AsyncIterator[AsyncConnection]:
        """A connection for reads that need not agree with one another."""
        await self._usable()
        async with self._backend.read() as connection:
            yield connection

    async def rows(self, query: Executable, parameters: Json | None = None) -> Sequence[Any]:
        async with self.read() as connection:
            return (await connection.execute(query, parameters)).all()

    async def scalars(self, query: Executable) -> list[Any]:
        """The first column of each row."""
        return [row[0] for row in await self.rows(query)]

    async def execute(self, statement: Executable, *lanes: str, rows: Sequence[Json] | None = None) -> None:
        """Runs one writing statement in a transaction of its own."""
        async with self.write(*lanes) as connection:
            await connection.execute(statement, rows)

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[AsyncConnection]:
        """A transaction for reads that have to agree with one another, or for one that is streamed."""
        await self._usable()
        async with self._snapshots, self._backend.snapshot() as connection:
            yield connection

    @asynccontextmanager
    async def write(self, *lanes: str) -> AsyncIterator[AsyncConnection]:
        """A transaction that holds its lock from the start, so that a read-then-write never loses a race.

        With no lane it runs alone, among all processes and replicas. A frequent write names what it touches; then, on
        PostgreSQL, it runs beside those that name only other lanes.
        """
        lanes = tuple(sorted(set(lanes))) if self._backend.has_lanes else ()
        async with AsyncExitStack() as held:
            for lane in lanes or ("",):
                await held.enter_async_context(self._queues.setdefault(lane, asyncio.Lock()))
            await held.enter_async_context(self._writes)
            state = await self._usable()
            connection = await held.enter_async_context(self._backend.write(lanes))
            inserted = self._unchecked[connection.sync_connection] = {}
            held.callback(self._unchecked.pop, connection.sync_connection)
            yield connection
            for table, rows in inserted.items():
                await self._checks[table](connection, rows)
        self._confirm(state)

    async def read_in_one_trip(self, work: Work[T]) -> T:
        """Like `snapshot`, for work that awaits nothing but its connection. It may run in another thread."""
        if trips := self._backend.trips:
            await self._usable()
            return await trips.read(work)
        async with self.snapshot() as connection:
            return await work(connection)

    async def write_in_one_trip(self, work: Work[T], *lanes: str) -> T:
        """Like `write`, for such work, on tables without `check_inserts`. Writes that wait together commit together."""
        if not (trips := self._backend.trips):
            async with self.write(*lanes) as connection:
                return await work(connection)
        state = await self._usable()
        outcome: Future[T] = Future()
        self._waiting.append((work, outcome))
        try:
            async with self._queues.setdefault("", asyncio.Lock()):
                if (work, outcome) in self._waiting:
                    group, self._waiting = self._waiting, []
                    await trips.write(group)
            value = outcome.result() if outcome.done() else await asyncio.wrap_future(outcome)
            self._confirm(state)
            return value
        finally:
            outcome.cancel()  # if its caller has left before it began

    async def check_writable(self) -> None:
        await self.execute(text("UPDATE alembic_version SET version_num = version_num"))

    async def scrub(self, patience: float = 2.0) -> bool:
        """Takes what was deleted out of SQLite's files. False if a reader holds an older snapshot for that long."""
        return await self._backend.scrub(patience)

    def job(self, name: str) -> AbstractAsyncContextManager[None]:
        """A lock around background work, so that one process or replica does it at a time. The next finds it done."""
        return self._backend.job(name)

    def _note_inserts(
        self, connection: Connection, _cursor: Any, _sql: str, _values: Any, run: Any, _many: bool
    ) -> None:
        statement = run.invoked_statement
        if isinstance(statement, Insert) and statement.table in self._checks:
            self._unchecked[connection].setdefault(statement.table, []).extend(run.compiled_parameters)


class Store:
    """The base of the classes that each hold one feature's queries."""

    def __init__(self, database: Database) -> None:
        self._database = database


def _postgresql(url: str) -> Backend:
    if find_spec("asyncpg") is None:
        raise missing_extra('A PostgreSQL "database"', "postgres")
    from contextengine.store.postgresql.backend import Postgresql

    return Postgresql(url)
