"""The connections to the server, and whether it is there.

One connection does nothing but ask that each second, and holds the locks of the jobs that this replica leads. While the
server is away, work fails at once instead of queueing up behind a timeout.
"""

import asyncio
import logging
from urllib.parse import urlsplit
from weakref import WeakSet

import asyncpg

from contextengine.core.background import Background
from contextengine.core.errors import ConfigError, StoreError
from contextengine.core.payloads import digest

log = logging.getLogger(__name__)

FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)

_ANSWER_SECONDS = 5
_PULSE_SECONDS = 1
_RETRY_SECONDS = 0.25
# A replica that freezes or loses its network must not keep its locks.
_SESSION = "SET lock_timeout = '30s'; SET idle_in_transaction_session_timeout = '60s'; SET jit = off"
_WATCH_SESSION = "SET idle_session_timeout = '30s'"
_ENCODE = "Write it as postgresql://USER:PASSWORD@HOST:PORT/NAME, and percent-encode any @ : / ? # [ ] in the password."


def lock_key(name: str) -> int:
    return int(digest(["contextengine", name])[:15], 16)


class Server:
    def __init__(self, url: str) -> None:
        self._url = url
        self.name = _without_secrets(url)
        self._connections: WeakSet[asyncpg.Connection] = WeakSet()
        self._watch: asyncpg.Connection = None
        self._asking = asyncio.Lock()
        self._led: set[str] = set()
        self._absence: str | None = None
        self._watching = Background()

    async def open(self) -> None:
        try:
            await self._attach()
        except ValueError:  # its text may quote a part of the password
            raise ConfigError(f'"database" is not a usable URL, or one of its options is wrong. {_ENCODE}') from None
        except FAILURES as error:
            raise StoreError(
                f"Cannot connect to the database {self.name}: {_words(error)}. "
                'Check that PostgreSQL 14 or later runs there, and the "database" setting.'
            ) from None
        self._watching.spawn(self._keep_watch())

    async def close(self) -> None:
        await self._watching.close()
        self._cut_off()

    async def connect(self) -> asyncpg.Connection:
        async with asyncio.timeout(_ANSWER_SECONDS):
            connection = await asyncpg.connect(self._url, server_settings={"application_name": "contextengine"})
            self._connections.add(connection)
            await connection.execute(_SESSION)
            # A sum of integers is `numeric`, which would arrive as a Decimal.
            await connection.set_type_codec("numeric", schema="pg_catalog", encoder=str, decoder=_number)
        return connection

    def require(self) -> None:
        if self._absence:
            raise self.unreachable(self._absence)

    def unreachable(self, cause: BaseException | str) -> StoreError:
        return StoreError(
            f"The database is unreachable ({_words(cause)}). Try again shortly: the connection comes back by itself."
        )

    async def leads(self, job: str) -> bool:
        async with self._asking:
            if self._absence or self._watch.is_closed():
                return False
            try:
                if job not in self._led and await self._watch.fetchval(
                    "SELECT pg_try_advisory_lock($1)", lock_key(f"job {job}"), timeout=_ANSWER_SECONDS
                ):
                    self._led.add(job)
            except FAILURES:
                return False
            return job in self._led

    async def _attach(self) -> None:
        self._watch = await self.connect()
        await self._watch.execute(_WATCH_SESSION, timeout=_ANSWER_SECONDS)

    async def _keep_watch(self) -> None:
        while True:
            await asyncio.sleep(_RETRY_SECONDS if self._absence else _PULSE_SECONDS)
            async with self._asking:
                try:
                    await self._pulse()
                except FAILURES as error:
                    if not self._absence:
                        log.warning("The database %s is unreachable: %s", self.name, _words(error))
                    self._absence = _words(error)
                    self._cut_off()
                else:
                    if self._absence:
                        log.info("The database %s is back", self.name)
                    self._absence = None

    async def _pulse(self) -> None:
        """One lost connection, or a stall of this process, does not make the server absent: a new one has to fail."""
        try:
            await self._watch.execute("SELECT 1", timeout=_ANSWER_SECONDS)
        except FAILURES:
            self._led.clear()
            self._watch.terminate()
            await self._attach()

    def _cut_off(self) -> None:
        """Ends the queries that wait on a server which no longer answers."""
        for connection in list(self._connections):
            connection.terminate()


def _without_secrets(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = None
    if parts is None or parts.netloc.count("@") > 1 or "@" in parts.path or parts.fragment:
        raise ConfigError(f'"database" is not a usable URL. {_ENCODE}')
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _words(cause: BaseException | str) -> str:
    if isinstance(cause, TimeoutError):
        return f"no answer within {_ANSWER_SECONDS} seconds"
    if isinstance(cause, ConnectionRefusedError):
        return "connection refused"
    return str(cause).partition("\n")[0].rstrip(".") or type(cause).__name__


def _number(text: str) -> int | float:
    return int(text) if text.lstrip("-").isdigit() else float(text)
