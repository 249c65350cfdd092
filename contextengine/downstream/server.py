"""One configured server as a Toolset: its cached listing, and a supervisor for each process that it needs."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from contextengine.config.model import Config
from contextengine.config.servers import ServerEntry
from contextengine.core.background import Background
from contextengine.core.context import CallContext, Connection
from contextengine.core.errors import DefinitionChanged, RpcError
from contextengine.core.events import Events, ListingChanged, ServerNotified
from contextengine.core.payloads import Json, as_object, digest
from contextengine.core.protocol import LIST_CHANGES
from contextengine.core.tools import Tool
from contextengine.core.trace import span
from contextengine.downstream.link import Host, Link
from contextengine.downstream.listing import LISTS, Kind, Listing, read_list
from contextengine.downstream.supervisor import State, Supervisor, Timeouts
from contextengine.downstream.wire import WireError

log = logging.getLogger(__name__)

_OTHER_LISTS_WAIT = 1.0  # a slow resource list goes on in the background rather than hold up calls
_REFRESH_PAUSE = 0.05


@dataclass(frozen=True)
class ServerStatus:
    name: str
    state: State
    tools: int | None
    """None until its list is known."""
    error: str | None = None
    problems: tuple[str, ...] = ()
    start_seconds: float | None = None


class Downstream:
    def __init__(
        self,
        entry: ServerEntry,
        config: Config,
        events: Events,
        sole_client: Connection | None,
        save: Callable[[str, Listing], None],
    ) -> None:
        self.entry = entry
        self.name = entry.name
        self.listing = Listing()
        self.fetched = 0.0
        self._events = events
        self._save = save
        self._host = Host(entry, config.data_dir, self._tool_schema, self._notified)
        settings = config.settings
        self._timeouts = Timeouts(
            entry.start_timeout or settings.start_timeout,
            entry.call_timeout or settings.call_timeout,
            entry.idle_timeout or settings.idle_timeout,
        )
        self._sole_client = sole_client
        self._supervisors: dict[str | None, Supervisor] = {}
        self._tools: dict[str, Tool] = {}
        self._background = Background()
        self._outdated: set[Kind] = set()
        self._refreshing: asyncio.Task[None] | None = None

    @property
    def listed(self) -> bool:
        return "tools" in self.listing.items

    @property
    def description(self) -> str:
        return self.entry.description or self.listing.description or self.listing.instructions

    @property
    def supervisors(self) -> Sequence[Supervisor]:
        return tuple(self._supervisors.values())

    def list(self) -> Sequence[Tool]:
        return tuple(self._tools.values())

    async def call(self, tool: Tool, arguments: Json, context: CallContext) -> Json:
        supervisor = self.supervisor(context.connection)
        supervisor.used = True
        await supervisor.link()
        live = self._tools.get(tool.original)
        if live is None or live.revision != tool.revision:
            raise DefinitionChanged(f"Server `{self.name}` has just changed `{tool.original}`. Call it again.")
        return await self.request("tools/call", {"name": tool.original, "arguments": arguments}, context)

    async def request(self, method: str, params: Json, context: CallContext) -> Json:
        with span("relay", server=self.name, method=method):
            return await self.supervisor(context.connection).request(method, params, context)

    def supervisor(self, connection: Connection | None = None) -> Supervisor:
        """The one that serves this client. With no client, the shared one."""
        isolated = connection if self.entry.isolation == "connection" and not self._sole_client else None
        key = isolated.id if isolated else None
        if key not in self._supervisors:
            protocol = self.entry.protocol
            self._supervisors[key] = Supervisor(
                self._host,
                isolated or self._sole_client,
                self._timeouts,
                self._opened,
                stateless_first=protocol == "stateless" or (protocol == "auto" and self.listing.stateless),
            )
        return self._supervisors[key]

    def status(self, connection: Connection | None = None) -> ServerStatus:
        own = self._supervisors.get(connection.id) if connection else None
        supervisor = own or self.supervisor()
        return ServerStatus(
            self.name,
            supervisor.state,
            len(self._tools) if self.listed else None,
            supervisor.last_error,
            tuple(problem for problems in self.listing.problems.values() for problem in problems),
            supervisor.start_seconds,
        )

    def adopt(self, listing: Listing, fetched: float) -> None:
        previous, self.listing, self.fetched = self.listing, listing, fetched
        if listing.items.get("tools") != previous.items.get("tools"):
            self._tools = {tool["name"]: self._tool(tool) for tool in listing.items["tools"]}
        if listing != previous:
            self._events.publish(ListingChanged(self.name))

    async def up_to_date(self, connection: Connection | None = None) -> None:
        """Starts the server if need be, and waits for any list that it has announced."""
        await self.supervisor(connection).link()
        if self._refreshing:
            await asyncio.wait([self._refreshing], timeout=self._timeouts.start)

    async def reread(self) -> None:
        """Reads a running server's lists again."""
        if link := self.supervisor().running:
            await asyncio.wait([self._refresh(link, set(LISTS))])

    async def release(self, connection: Connection) -> None:
        if supervisor := self._supervisors.pop(connection.id, None):
            await supervisor.close()

    async def close(self) -> None:
        await self._background.close()
        await asyncio.gather(*(supervisor.close() for supervisor in self.supervisors))

    def _tool(self, definition: Json) -> Tool:
        read_only = as_object(definition.get("annotations")).get("readOnlyHint") is True
        name = definition["name"]
        return Tool(name, self.name, name, definition, digest(definition), read_only=read_only)

    def _tool_schema(self, name: str) -> Json:
        return self._tools[name].schema if name in self._tools else {}

    async def _opened(self, link: Link) -> None:
        await self._read(link, "tools")
        await asyncio.wait([self._refresh(link, LISTS.keys() - {"tools"})], timeout=_OTHER_LISTS_WAIT)

    async def _read(self, link: Link, kind: Kind) -> None:
        items, problems = await read_list(link, kind)
        if problems != self.listing.problems.get(kind):
            for problem in problems:
                log.warning("Server %s: %s", self.name, problem)
        self.adopt(self.listing.updated(link, kind, items, problems), time.time())
        self._save(self.entry.key, self.listing)

    def _refresh(self, link: Link, kinds: set[Kind]) -> asyncio.Task[None]:
        self._outdated |= kinds
        self._announcer = link
        if self._refreshing is None or self._refreshing.done():
            self._refreshing = self._background.spawn(self._read_outdated())
        return self._refreshing

    async def _read_outdated(self) -> None:
        while self._outdated:
            kinds, self._outdated = self._outdated, set()
            await asyncio.gather(*(self._try_read(self._announcer, kind) for kind in kinds))
            if self._outdated:
                await asyncio.sleep(_REFRESH_PAUSE)  # a server may announce a change with every list

    async def _try_read(self, link: Link, kind: Kind) -> None:
        try:
            async with asyncio.timeout(self._timeouts.start):
                await self._read(link, kind)
        except (RpcError, WireError, TimeoutError) as error:
            log.warning("Server %s: its list of %s could not be read (%s)", self.name, kind, type(error).__name__)

    def _notified(self, link: Link, method: str, params: Json) -> None:
        if method not in LIST_CHANGES:
            self._events.publish(ServerNotified(self.name, method, params, link.owner))
        elif link.version:
            self._refresh(link, {kind for kind, (capability, *_) in LISTS.items() if f"/{capability}/" in method})
