"""Every configured server: which are known from the cache, which must be started to find out, and their state."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from contextengine.config.model import Config
from contextengine.core.background import Background, repeat
from contextengine.core.context import Connection
from contextengine.core.errors import ServerUnavailable, StoreUnreachable
from contextengine.core.events import Events, LineupChanged, ListingChanged
from contextengine.core.names import may_belong
from contextengine.core.payloads import Json
from contextengine.core.scope import Scope
from contextengine.downstream.server import Downstream, ServerStatus
from contextengine.downstream.session.listing import Listing
from contextengine.downstream.session.session import ServerSession
from contextengine.store.catalog.caches import ListingCache

log = logging.getLogger(__name__)

T = TypeVar("T")

COLD_WAIT = 4.0
"""How long after a cold start a request waits for servers that are not known yet."""

_STARTS_AT_ONCE = 16  # more would only push each other past `start_timeout`
_REFRESHES_AT_ONCE = 2
_SLOT_SECONDS = 10.0
_RENEWAL_WAIT = 1.0
_STALENESS_CHECK_SECONDS = 600.0


class Roster:
    """The servers that one workspace has."""

    def __init__(self, servers: Iterable[Downstream], skipped: Mapping[str, str]) -> None:
        self._servers = {server.name: server for server in servers}
        self.skipped = skipped

    def __iter__(self) -> Iterator[Downstream]:
        return iter(self._servers.values())

    def get(self, name: str) -> Downstream | None:
        return self._servers.get(name)

    def possible_owners(self, name: str) -> list[Downstream]:
        """The servers that might have a tool or prompt of this name, once they run."""
        owners = [server for server in self if may_belong(name, server.entry.tool_prefix)]
        return [server for server in owners if server.entry.tool_prefix] or owners

    def skipped_owner(self, name: str) -> str | None:
        """Why the server that would have this name was left out of the config, if one was."""
        return next((reason for server, reason in self.skipped.items() if may_belong(name, server)), None)

    def start_ahead(self, name: str, connection: Connection) -> None:
        """Starts a server that is about to be called, unless that has just failed."""
        if (server := self.get(name)) and (supervisor := server.supervisor(connection)).state == "stopped":
            supervisor.used = True
            supervisor.start()

    def statuses(self, connection: Connection | None = None) -> list[ServerStatus]:
        skipped = [ServerStatus(name, "failed", None, reason) for name, reason in self.skipped.items()]
        return [server.status(connection) for server in self] + skipped


class Fleet:
    """All the configured servers. It starts one only when its listing is not cached, or a call needs it."""

    def __init__(self, cache: ListingCache, events: Events) -> None:
        self._cache = cache
        self._events = events
        self.config = Config()
        self._sole_client: Connection | None = None
        self._servers: dict[str, Downstream] = {}
        self._rosters: dict[str | None, Roster] = {}
        self._cached: dict[str, tuple[Json, float]] = {}
        self._background = Background()
        self._finishing = Background()
        self._unsaved: dict[str, Listing] = {}
        self._discoveries: dict[asyncio.Task[None], tuple[Downstream, float]] = {}
        self._next_start: dict[str, float] = {}
        """When each stopped server may next be started only because a list has expired."""
        self._start_slots = asyncio.Semaphore(_STARTS_AT_ONCE)
        self._refresh_slots = asyncio.Semaphore(_REFRESHES_AT_ONCE)

    def __iter__(self) -> Iterator[Downstream]:
        """The configured workspace's servers. Whatever acts for a caller uses `of`."""
        return iter(self.of())

    def get(self, name: str) -> Downstream | None:
        return self.of().get(name)

    def statuses(self, connection: Connection | None = None) -> list[ServerStatus]:
        return self.of().statuses(connection)

    def by_id(self, id: str) -> Downstream | None:
        return self._servers.get(id)

    def of(self, scope: Scope | None = None) -> Roster:
        """The servers of a scope's workspace. They are set up when that workspace first asks."""
        return self.roster(self.config.lineup_key((scope or self.config.settings).workspace))

    def roster(self, lineup_key: str | None) -> Roster:
        if lineup_key not in self._rosters:
            self._load_listings(self._build_roster(lineup_key))
        return self._rosters[lineup_key]

    async def start(self, config: Config, sole_client: Connection | None) -> None:
        """With a sole client, servers are told its capabilities and may ask for its roots."""
        self._sole_client = sole_client
        self._servers, self._rosters = {}, {}  # those of an earlier run are closed for good
        await self.configure(config)
        self._background.spawn(repeat(self._refresh_stale, self._staleness_pause))

    async def configure(self, config: Config) -> None:
        """Makes the fleet match the config. A server keeps running unless it has to be reached in another way."""
        for reason in _reasons(config) - _reasons(self.config):
            log.warning("Skipped a server: %s", reason)
        lineups = [config.lineup(key) for key in (None, *config.lineups)]
        entries = {entry.id: entry for lineup in lineups for entry in lineup.servers}
        with suppress(StoreUnreachable):  # then the new servers are asked themselves
            self._cached = await self._cache.get([entry.key for entry in entries.values()])
        self.config = config
        before = dict(self._servers)
        gone = [server for id, server in before.items() if not (id in entries and server.update_entry(entries[id]))]
        self._servers = {id: server for id, server in before.items() if server not in gone}
        in_use = {config.lineup_key(workspace) for workspace in (config.settings.workspace, *self._rosters)}
        self._rosters = {}
        self._load_listings([new for key in in_use for new in self._build_roster(key)])
        for server in gone:
            self._events.publish(ListingChanged(server.id))
        self._events.publish(LineupChanged())
        # Shielded, so that no process is left behind when the proxy stops at this moment.
        await asyncio.shield(asyncio.gather(*(self._finishing.spawn(server.close()) for server in gone)))

    async def wait_until_known(self, servers: Iterable[Downstream] | None = None, seconds: float = COLD_WAIT) -> None:
        """Waits for servers with no cached listing, up to `seconds` from each one's start and not from this call.

        Lists that have outlived their `ttlMs` are read again.
        """
        wanted = set(self if servers is None else servers)
        await self._renew_expired(wanted)
        for task, (server, since) in list(self._discoveries.items()):
            if server in wanted and (left := since + seconds - time.monotonic()) > 0:
                await asyncio.wait([task], timeout=left)

    async def connect_all(self) -> None:
        """Starts every server and waits until each is ready or has failed."""
        await asyncio.gather(*(self._discover(server, self._start_slots) for server in self))

    async def consult(
        self, servers: Sequence[Downstream], connection: Connection, find: Callable[[], T | None]
    ) -> T | None:
        """Starts or refreshes servers in parallel until `find` succeeds, so that a silent one delays no other.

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
        for task in updates:
            if failure := task.result():
                raise failure
        return None

    def roots_changed(self, connection: Connection) -> None:
        connection.roots_changes += 1
        for session in self._sessions_of(connection):
            session.roots.announce_changes()

    def log_level_changed(self, connection: Connection) -> None:
        for session in self._sessions_of(connection):
            session.log_level_changed()

    def release(self, connection: Connection) -> None:
        """Ends the processes that were this client's alone."""
        connection.closed = True
        for server in self._servers.values():
            self._finishing.spawn(server.release(connection))

    async def close(self) -> None:
        await self._background.close()
        await asyncio.gather(self._finishing.drain(), *(server.close() for server in self._servers.values()))

    def _build_roster(self, lineup_key: str | None) -> list[Downstream]:
        """Makes the roster, and returns the servers that had to be created for it."""
        lineup = self.config.lineup(lineup_key)
        new = [
            Downstream(entry, self.config, self._events, self._sole_client, self._save, self.of)
            for entry in lineup.servers
            if entry.id not in self._servers
        ]
        self._servers.update((server.id, server) for server in new)
        self._rosters[lineup_key] = Roster((self._servers[entry.id] for entry in lineup.servers), lineup.skipped)
        return new

    def _load_listings(self, new: Sequence[Downstream]) -> None:
        """Gives each server its cached listing, or starts it to read one."""
        for server in new:
            if cached := self._cached.pop(server.entry.key, None):
                server.adopt(Listing.from_cache(cached[0]), cached[1])
            else:
                discovery = self._background.spawn(self._discover(server, self._start_slots))
                self._discoveries[discovery] = server, time.monotonic()
                discovery.add_done_callback(self._discoveries.pop)
            self._events.publish(ListingChanged(server.id))

    def _sessions_of(self, connection: Connection) -> list[ServerSession]:
        sessions = (supervisor.running for server in self._servers.values() for supervisor in server.supervisors)
        return [session for session in sessions if session and session.owner is connection]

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

    async def _renew_expired(self, servers: Iterable[Downstream]) -> None:
        awaited = []
        for server in servers:
            if not (expired := server.expired()):
                continue
            reading = server.renew(expired)
            if not any(expired.values()):  # 0 is what most servers say by default, so it is worth no wait and no start
                continue
            if reading:
                awaited.append(reading)
            elif time.monotonic() >= self._next_start.get(server.id, 0):
                self._next_start[server.id] = time.monotonic() + _STALENESS_CHECK_SECONDS
                self._background.spawn(self._refresh(server))
        if awaited:
            await asyncio.wait(awaited, timeout=_RENEWAL_WAIT)

    async def _refresh_stale(self) -> None:
        ttl = self.config.settings.catalog_ttl
        listed = [server for server in self._servers.values() if server.listed]
        stale = [s for s in listed if time.time() - s.fetched > ttl or not s.listing.complete]
        await asyncio.gather(*(self._refresh(server) for server in stale))

    def _staleness_pause(self) -> float:
        return max(min(self.config.settings.catalog_ttl, _STALENESS_CHECK_SECONDS), 1.0)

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
            with suppress(StoreUnreachable):
                await self._cache.put(key, vars(self._unsaved.pop(key)))

        if key not in self._unsaved:
            self._finishing.spawn(write())
        self._unsaved[key] = listing


def _reasons(config: Config) -> set[str]:
    return {reason for key in (None, *config.lineups) for reason in config.lineup(key).skipped.values()}
