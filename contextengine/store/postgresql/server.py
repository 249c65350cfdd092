"""The connections to PostgreSQL: what the server must offer, how values arrive, and whether it is up."""

import asyncio
import logging
import struct
import time
from array import array
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit
from weakref import WeakSet

import asyncpg

from contextengine.core.background import Background
from contextengine.core.errors import ConfigError, StoreError, StoreUnreachable
from contextengine.core.payloads import digest

log = logging.getLogger(__name__)

_CLOCK_SECONDS = 1.0
_HEADER = struct.Struct(">HH")  # of a halfvec: its dimensions, and a field that is not used
FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)

_ANSWER_SECONDS = 5
_PING_SECONDS = 1
_RETRY_SECONDS = 0.25
# A replica that freezes or loses its network must not keep its locks.
_SESSION = "SET lock_timeout = '30s'; SET idle_in_transaction_session_timeout = '60s'; SET jit = off"
_MONITOR_SESSION = "SET idle_session_timeout = '30s'"
_URL_ADVICE = "Write it as postgresql://USER@HOST:PORT/NAME, and percent-encode any @ : / ? # [ ] in a password."


async def _check_requirements(connection: asyncpg.Connection, name: str, lock: int) -> None:
    if (encoding := connection.get_settings().server_encoding) not in ("UTF8", "SQL_ASCII"):
        raise StoreError(f"The database {name} stores {encoding}, and so not every text. Create it with ENCODING UTF8.")
    if not await vector_schema(connection):
        await _add_pgvector(connection, name, lock)
    before = time.time()
    theirs = await connection.fetchval("SELECT extract(epoch FROM clock_timestamp())::float8")
    if (off := max(before - theirs, theirs - time.time())) > _CLOCK_SECONDS:
        log.warning("The database's clock is %.0f s from this one. Erasure needs replicas to agree; run NTP.", off)


async def vector_schema(connection: asyncpg.Connection) -> str | None:
    """Where pgvector's types are, if the connection sees them."""
    query = "SELECT nspname FROM pg_type JOIN pg_namespace n ON n.oid = typnamespace WHERE pg_type.oid = to_regtype($1)"
    schema: str | None = await connection.fetchval(query, "halfvec")
    return schema


async def _add_pgvector(connection: asyncpg.Connection, name: str, lock: int) -> None:
    cause = "it is older, or in a schema that is not on the search_path"
    try:
        await connection.execute(f"SELECT pg_advisory_xact_lock({lock}); CREATE EXTENSION IF NOT EXISTS vector")
    except asyncpg.PostgresError as error:
        cause = error.message
    if not await vector_schema(connection):
        raise StoreError(
            f"The database {name} needs pgvector 0.7 or later ({cause}). Install it on the server, "
            "and run `CREATE EXTENSION vector` in this database as a superuser."
        )


async def _install_codecs(connection: asyncpg.Connection) -> None:
    # A sum of integers is `numeric`, which would arrive as a Decimal.
    await connection.set_type_codec("numeric", schema="pg_catalog", encoder=str, decoder=_number)
    await connection.set_type_codec(
        "halfvec",
        schema=await vector_schema(connection),
        encoder=lambda halves: _HEADER.pack(len(halves) // 2, 0) + _swapped(halves),
        decoder=lambda wire: _swapped(wire[_HEADER.size :]),
        format="binary",
    )


def _number(text: str) -> int | float:
    return int(text) if text.lstrip("-").isdigit() else float(text)


def _swapped(halves: bytes) -> bytes:
    """Between the store's little-endian order and the protocol's."""
    values = array("H", halves)
    values.byteswap()
    return values.tobytes()


def lock_key(name: str) -> int:
    return int(digest(["contextengine", name])[:15], 16)


class PostgresServer:
    """Makes the pool's connections, and keeps one more that checks each second whether the server is up.

    That one also holds the locks of the jobs that this replica runs. During an outage, work fails at once instead of
    queueing up behind a timeout.
    """

    def __init__(self, url: str) -> None:
        self._url = url
        self.name = _without_secrets(url)
        self._connections: WeakSet[asyncpg.Connection] = WeakSet()
        self._monitor: asyncpg.Connection = None
        self._monitor_lock = asyncio.Lock()
        self._outage: str | None = None
        self._background = Background()

    async def open(self) -> None:
        try:
            await self._connect_monitor()
            await _check_requirements(self._monitor, self.name, lock_key("pgvector"))
        except ValueError:  # its text may quote a part of the password
            raise ConfigError(
                f'"database" is not a usable URL, or one of its options is wrong. {_URL_ADVICE}'
            ) from None
        except FAILURES as error:
            raise StoreError(
                f"Cannot connect to the database {self.name}: {_describe(error)}. "
                'Check that PostgreSQL 14 or later runs there, and the "database" setting.'
            ) from None
        self._background.spawn(self._keep_monitoring())

    async def close(self) -> None:
        await self._background.close()
        self._terminate_all()

    async def connect(self) -> asyncpg.Connection:
        connection = await self._session(_SESSION)
        await _install_codecs(connection)
        return connection

    def require_up(self) -> None:
        if self._outage:
            raise self.unreachable(self._outage)

    def unreachable(self, cause: BaseException | str) -> StoreUnreachable:
        return StoreUnreachable(
            f"The database is unreachable ({_describe(cause)}). Try again shortly: the connection comes back by itself."
        )

    @asynccontextmanager
    async def job(self, name: str) -> AsyncIterator[None]:
        """The lock is the session's, so it is free again as soon as its replica dies."""
        key = lock_key(f"job {name}")
        try:
            with suppress(StoreUnreachable):  # work that needs the database finds that out for itself
                while not await self._lock_query("SELECT pg_try_advisory_lock($1)", key):
                    await asyncio.sleep(_RETRY_SECONDS)
            yield
        finally:
            with suppress(StoreUnreachable):  # then the session has ended, and the lock with it
                await asyncio.shield(self._lock_query("SELECT pg_advisory_unlock($1)", key))

    async def _lock_query(self, query: str, key: int) -> bool:
        self.require_up()
        if self._monitor is None:
            raise self.unreachable("it has not answered yet")
        async with self._monitor_lock:
            try:
                if self._monitor.is_closed():
                    await self._connect_monitor()
                return bool(await self._monitor.fetchval(query, key, timeout=_ANSWER_SECONDS))
            except FAILURES as error:
                self._monitor.terminate()
                raise self.unreachable(error) from error

    async def _session(self, settings: str) -> asyncpg.Connection:
        async with asyncio.timeout(_ANSWER_SECONDS):
            connection = await asyncpg.connect(self._url, server_settings={"application_name": "contextengine"})
            self._connections.add(connection)
            await connection.execute(settings)
        return connection

    async def _connect_monitor(self) -> None:
        self._monitor = await self._session(_MONITOR_SESSION)

    async def _keep_monitoring(self) -> None:
        while True:
            await asyncio.sleep(_RETRY_SECONDS if self._outage else _PING_SECONDS)
            async with self._monitor_lock:
                try:
                    await self._ping()
                except FAILURES as error:
                    if not self._outage:
                        log.warning("The database %s is unreachable: %s", self.name, _describe(error))
                    self._outage = _describe(error)
                    self._terminate_all()
                else:
                    if self._outage:
                        log.info("The database %s is back", self.name)
                    self._outage = None

    async def _ping(self) -> None:
        """One lost connection, or a stall of this process, does not make the server absent: a new one has to fail."""
        try:
            await self._monitor.execute("SELECT 1", timeout=_ANSWER_SECONDS)
        except FAILURES:
            self._monitor.terminate()
            await self._connect_monitor()

    def _terminate_all(self) -> None:
        """Ends the queries that wait on a server which no longer answers."""
        for connection in list(self._connections):
            connection.terminate()


def _without_secrets(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = None
    if parts is None or parts.netloc.count("@") > 1 or parts.fragment or "@" in (parts.path or parts.query):
        raise ConfigError(f'"database" is not a usable URL. {_URL_ADVICE}')
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _describe(cause: BaseException | str) -> str:
    if isinstance(cause, TimeoutError):
        return f"no answer within {_ANSWER_SECONDS} seconds"
    if isinstance(cause, ConnectionRefusedError):
        return "connection refused"
    return str(cause).partition("\n")[0].rstrip(".") or type(cause).__name__
