"""Every configured server: which are known from the cache, which must be started to find out, and their state."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from contextengine.config.model import Config
from contextengine.core.background import Background
from contextengine.core.context import Connection
from contextengine.core.errors import ServerUnavailable
from contextengine.core.events import Events, ListingChanged
from contextengine.core.names import may_belong
from contextengine.downstream.link import Link
from contextengine.downstream.listing import Listing
from contextengine.downstream.server import Downstream, ServerStatus
from contextengine.store.listings import ListingCache

log = logging.getLogger(__name__)

T = TypeVar("T")

COLD_WAIT = 4.0
"""How long after a cold start a request waits for servers that are not known yet."""

_STARTS_AT_ONCE = 16  # more would only push each other past `start_timeout`
_REFRESHES_AT_ONCE = 2
_SLOT_SECONDS = 10.0
_STALENESS_CHECK_SECONDS = 600.0


class Fleet:
    def __init__(self, cache: ListingCache, events: Events) -> None:
        self._cache = cache
        self._events = events
        self.config = Config()
        self._sole_client: Connection | None = None
        self._servers: dict[str, Downstream] = {}
        self._background = Background()
        self._finishing = Background()
        self._unsaved: dict[str, Listing] = {}
        self._discoveries: dict[str, asyncio.Task[None]] = {}
        self._start_slots = asyncio.Semaphore(_STARTS_AT_ONCE)
        self._refresh_slots = asyncio.Semaphore(_REFRESHES_AT_ONCE)
        self._cold_since = 0.0

    def __iter__(self) -> Iterator[Downstream]:
        return iter(tuple(self._servers.values()))

    def get(self, name: str) -> Downstream | None:
        return self._servers.get(name)

    async def start(self, config: Config, sole_client: Connection | None) -> None:
        """With a sole client, servers are told its capabilities and may ask for its roots."""
        self._sole_client = sole_client
        await self.configure(config)
        self._background.spawn(self._keep_fresh())

    async def configure(self, config: Config) -> None:
        """Makes the fleet match the config. A server keeps running unless it has to be reached in another way."""
        for _, reason in config.skipped.items() - self.config.skipped.items():
            log.warning("Skipped a server: %s", reason)
        self.config = config
        cached = await self._cache.get([entry.key for entry in config.servers])
        before, self._servers = self._servers, {}
        for entry in config.servers:
            if entry.name in before and before[entry.name].take_on(entry):
                self._servers[entry.name] = before.pop(entry.name)
                continue
            server = Downstream(entry, config, self._events, self._sole_client, self._save, self)
            self._servers[entry.name] = server
            if entry.key in cached:
                listing, fetched = cached[entry.key]
                server.adopt(Listing(**listing), fetched)
            else:
                self._cold_since = time.monotonic()
                self._discoveries[entry.name] = self._background.spawn(self._discover(server, self._start_slots))
            self._events.publish(ListingChanged(entry.name))
        for name in before.keys() - self._servers.keys():
            self._events.publish(ListingChanged(name))
        # Shielded, so that no process is left behind when the proxy stops at this moment.
        await asyncio.shield(asyncio.gather(*(self._finishing.spawn(server.close()) for server in before.values())))

    async def wait_until_known(self, names: Iterable[str] | None = None, seconds: float = COLD_WAIT) -> None:
        """Waits for a cold start's servers. The time runs from that start, so a silent one is waited for once."""
        wanted = self._discoveries if names is None else names
        pending = [task for name in wanted if (task := self._discoveries.get(name)) and not task.done()]
        if pending and (left := self._cold_since + seconds - time.monotonic()) > 0:
            await asyncio.wait(pending, timeout=left)

    async def connect_all(self) -> None:
        """Starts every server and waits until each is ready or has failed."""
        await asyncio.gather(*(self._discover(server, self._start_slots) for server in self))

    def possible_owners(self, name: str) -> list[Downstream]:
        """The servers that might have a tool or prompt of this name, once they run."""
        owners = [server for server in self if may_belong(name, server.entry.tool_prefix)]
        return [server for server in owners if server.entry.tool_prefix] or owners

    async def consult(
        self, servers: Sequence[Downstream], connection: Connection, find: Callable[[], T | None]
    ) -> T | None:
        """Brings servers up to date side by side, until `find` succeeds, so that a silent one holds up no other's call.

        If it never does, and a server whose list is unknown has failed, that failure is raised.
        """

        async def update(server: Downstream) -> ServerUnavailable | None:
            try:
                await server.up_to_date(connection)
            except ServerUnavailable as error:
                return None if server.listed else error
            return None

        updates = [asyncio.create_task(update(server)) for server in servers]
        try:
            for updated in asyncio.as_completed(updates):
                await updated
                if found := find():
                    return found
        finally:
            for task in updates:
                task.cancel()
        if failure := next(filter(None, (task.result() for task in updates)), None):
            raise failure
        return None

    def skipped_owner(self, name: str) -> str | None:
        """Why the server that would have this name was left out of the config, if one was."""
        return next((reason for server, reason in self.config.skipped.items() if may_belong(name, server)), None)

    def start_ahead(self, name: str, connection: Connection) -> None:
        """Starts a server that is about to be called, unless that has just failed."""
        if (server := self.get(name)) and (supervisor := server.supervisor(connection)).state == "stopped":
            supervisor.used = True
            supervisor.start()

    def statuses(self, connection: Connection | None = None) -> list[ServerStatus]:
        skipped = [ServerStatus(name, "failed", None, reason) for name, reason in self.config.skipped.items()]
        return [server.status(connection) for server in self] + skipped

    def roots_changed(self, connection: Connection) -> None:
        connection.roots_changes += 1
        for link in self._links_of(connection):
            link.roots.announce_changes()

    def log_level_changed(self, connection: Connection) -> None:
        for link in self._links_of(connection):
            link.log_level_changed()

    def release(self, connection: Connection) -> None:
        """Ends the processes that were this client's alone."""
        connection.closed = True
        for server in self:
            self._finishing.spawn(server.release(connection))

    async def close(self) -> None:
        await self._background.close()
        await asyncio.gather(self._finishing.drain(), *(server.close() for server in self))

    def _links_of(self, connection: Connection) -> list[Link]:
        links = (supervisor.running for server in self for supervisor in server.supervisors)
        return [link for link in links if link and link.owner is connection]

    async def _discover(self, server: Downstream, slots: asyncio.Semaphore) -> None:
        async def connect() -> None:
            with suppress(ServerUnavailable):  # its status has the cause
                await server.up_to_date()

        async with slots:
            connecting = self._background.spawn(connect())
            await asyncio.wait([connecting], timeout=_SLOT_SECONDS)
        await connecting
        if server.entry.isolation == "connection" and not self._sole_client:
            server.supervisor().stop()

    async def _keep_fresh(self) -> None:
        while True:
            ttl = self.config.settings.catalog_ttl
            stale = [s for s in self if s.listed and (time.time() - s.fetched > ttl or not s.listing.complete)]
            await asyncio.gather(*(self._refresh(server) for server in stale))
            await asyncio.sleep(max(min(ttl, _STALENESS_CHECK_SECONDS), 1.0))

    async def _refresh(self, server: Downstream) -> None:
        supervisor = server.supervisor()
        if supervisor.running:
            await server.reread()
        elif supervisor.state == "stopped":
            await self._discover(server, self._refresh_slots)
            if not supervisor.used:
                supervisor.stop()

    def _save(self, key: str, listing: Listing) -> None:
        async def write() -> None:
            await asyncio.sleep(0.05)  # a server's lists arrive together
            await self._cache.put(key, vars(self._unsaved.pop(key)))

        if key not in self._unsaved:
            self._finishing.spawn(write())
        self._unsaved[key] = listing
