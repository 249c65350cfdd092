"""One configured server as a Toolset: its cached listing, and a supervisor for each process that it needs."""

import asyncio
import contextvars
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from contextengine.config.model import Config
from contextengine.config.servers.entry import ServerEntry
from contextengine.core.background import Background
from contextengine.core.context import CallContext, Connection
from contextengine.core.errors import DefinitionChanged, RpcError
from contextengine.core.events import Events, ListingChanged, ServerNotified
from contextengine.core.payloads import Json, as_object, digest
from contextengine.core.protocol import LIST_CHANGES
from contextengine.core.scope import Scope
from contextengine.core.tools import Tool
from contextengine.core.trace import STDERR_INTRO, span, trace
from contextengine.downstream.session.listing import LISTS, Kind, Listing, read_list
from contextengine.downstream.session.session import Host, ServerSession
from contextengine.downstream.session.uris import Claims, own_uri, public_uri, relinked
from contextengine.downstream.supervisor import State, Supervisor, Timeouts
from contextengine.downstream.wire import WireError

log = logging.getLogger(__name__)

_OTHER_LISTS_WAIT = 1.0  # a slow resource list goes on in the background rather than hold up calls
_REFRESH_PAUSE = 0.05
_SHORTEST_TTL = 1.0
MAX_ANONYMOUS_CLIENTS = 8
"""How many stateless HTTP clients keep an idle process of an isolated server."""


@dataclass(frozen=True)
class ServerStatus:
    name: str
    state: State
    tools: int | None
    """None until its list is known."""
    error: str | None = None
    problems: tuple[str, ...] = ()
    start_seconds: float | None = None

    def short_error(self, characters: int) -> str:
        """The error, shortened by cutting the start of stderr. The cause stays whole, since it may end in a command."""
        cause, intro, stderr = (self.error or "").partition(STDERR_INTRO)
        stderr = " ".join(stderr.split())
        room = characters - len(cause)
        if len(stderr) <= room:
            return cause + intro + stderr
        return f"{cause}{intro}…{stderr[-room:]}" if stderr and room > 0 else cause


class Downstream:
    """One configured server, as a Toolset."""

    def __init__(
        self,
        entry: ServerEntry,
        config: Config,
        events: Events,
        sole_client: Connection | None,
        save: Callable[[str, Listing], None],
        peers: Callable[[Scope], Iterable["Downstream"]],
    ) -> None:
        self.entry = entry
        self.name = entry.name
        self.id = entry.id
        self.listing = Listing()
        self.claims = Claims(entry.name, self.listing)
        self.fetched = 0.0
        self._peers = peers
        self._events = events
        self._save = save
        self._host = Host(
            entry,
            config.data_dir,
            config.file,
            self._tool_definition,
            self._notified,
            self._trace_state,
            self._trace_stderr,
            Scope(entry.workspace or config.settings.workspace, config.settings.role),
        )
        self._timeouts = Timeouts(entry, config.settings)
        self._sole_client = sole_client
        self._supervisors: dict[str | None, Supervisor] = {}
        self._tools: dict[str, Tool] = {}
        self._background = Background()
        self._closing = Background()
        self._outdated: set[Kind] = set()
        self._asked_at: dict[Kind, float] = {}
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
        await supervisor.session()
        live = self._tools.get(tool.original)
        if live is None or live.revision != tool.revision:
            raise DefinitionChanged(f"Server `{self.name}` has just changed `{tool.original}`. Call it again.")
        peers = self._peers(context.scope)
        arguments = {key: own_uri(peers, self, v) if isinstance(v, str) else v for key, v in arguments.items()}
        return await self.request("tools/call", {"name": tool.original, "arguments": arguments}, context)

    async def request(self, method: str, params: Json, context: CallContext) -> Json:
        with span("relay", server=self.name, method=method):
            result = await self.supervisor(context.connection).request(method, params, context)
        return relinked(result, partial(public_uri, self._peers(context.scope), self))

    def supervisor(self, connection: Connection | None = None) -> Supervisor:
        """The supervisor that serves this client. With no client, the shared one."""
        isolated = connection if self.entry.isolation == "connection" and not self._sole_client else None
        key = isolated.id if isolated else None
        supervisor = self._supervisors.pop(key, None) or Supervisor(
            self._host, isolated or self._sole_client, self._timeouts, self._opened
        )
        if isolated and isolated.closed:  # a call that outlived its connection must leave no process behind
            self._closing.spawn(supervisor.close())
            return supervisor
        if isolated and isolated.anonymous:
            self._evict_idle_clients()
        self._supervisors[key] = supervisor  # last, so that the order is that of use
        return supervisor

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

    def update_entry(self, entry: ServerEntry) -> bool:
        """Applies an edited entry without a restart. Returns False if the edit needs a new process."""
        if (entry.key, entry.isolation) != (self.entry.key, self.entry.isolation):
            return False
        if entry != self.entry:
            self.entry = self._timeouts.entry = entry
            self._events.publish(ListingChanged(self.id))
        return True

    def adopt(self, listing: Listing, fetched: float) -> None:
        previous, self.listing, self.fetched = self.listing, listing, fetched
        if listing.items.get("tools") != previous.items.get("tools"):
            self._tools = {tool["name"]: self._tool(tool) for tool in listing.items["tools"]}
        if replace(listing, ttls=previous.ttls) != previous:
            self.claims = Claims(self.name, listing)
            self._events.publish(ListingChanged(self.id))

    async def up_to_date(self, connection: Connection | None = None) -> None:
        """Starts the server if need be, and waits for any list that it has announced."""
        await self.supervisor(connection).session()
        if self._refreshing:
            await asyncio.wait([self._refreshing], timeout=self._timeouts.start)

    async def reread(self) -> None:
        """Reads a running server's lists again."""
        if reading := self.renew(LISTS):
            await asyncio.wait([reading])

    def expired(self) -> dict[Kind, float]:
        """The lists that have outlived their `ttlMs`, each with that time in seconds."""
        now = time.time()
        return {
            kind: ttl
            for kind, ttl in self.listing.ttls.items()
            if ttl is not None and now - self._asked_at.get(kind, self.fetched) > max(ttl, _SHORTEST_TTL)
        }

    def renew(self, kinds: Iterable[Kind]) -> asyncio.Task[None] | None:
        """Begins to read these lists again. Returns None if the server is not running."""
        session = self.supervisor().running
        return self._refresh(session, set(kinds)) if session else None

    async def release(self, connection: Connection) -> None:
        if shared := self._supervisors.get(None):
            shared.tasks.abandon(connection)
        if supervisor := self._supervisors.pop(connection.id, None):
            await supervisor.close()

    async def close(self) -> None:
        await self._background.close()
        await asyncio.gather(self._closing.drain(), *(supervisor.close() for supervisor in self.supervisors))

    def _evict_idle_clients(self) -> None:
        anonymous = [(key, s) for key, s in self._supervisors.items() if s.owner and s.owner.anonymous]
        idle = sorted((pair for pair in anonymous if not pair[1].busy), key=lambda pair: bool(pair[1].running))
        for key, supervisor in idle[: max(len(anonymous) + 1 - MAX_ANONYMOUS_CLIENTS, 0)]:
            del self._supervisors[key]
            self._closing.spawn(supervisor.close())

    def _tool(self, definition: Json) -> Tool:
        read_only = as_object(definition.get("annotations")).get("readOnlyHint") is True
        name = definition["name"]
        return Tool(name, self.name, name, definition, digest(definition), read_only=read_only)

    def _tool_definition(self, name: str) -> Json:
        return self._tools[name].definition if name in self._tools else {}

    async def _opened(self, session: ServerSession) -> None:
        await self._read(session, "tools")
        await asyncio.wait([self._refresh(session, LISTS.keys() - {"tools"})], timeout=_OTHER_LISTS_WAIT)

    async def _read(self, session: ServerSession, kind: Kind) -> None:
        try:
            listed = await read_list(session, kind)
        finally:
            self._asked_at[kind] = time.time()
        if listed.problems != self.listing.problems.get(kind):
            for problem in listed.problems:
                log.warning("Server %s: %s", self.name, problem)
        self.adopt(self.listing.updated(session, kind, listed), time.time())
        self._save(self.entry.key, self.listing)

    def _refresh(self, session: ServerSession, kinds: set[Kind]) -> asyncio.Task[None]:
        self._outdated |= kinds
        self._refreshing_session = session  # the latest to announce a change
        if self._refreshing is None or self._refreshing.done():
            self._refreshing = self._background.spawn(self._read_outdated())
        return self._refreshing

    async def _read_outdated(self) -> None:
        while self._outdated:
            kinds, self._outdated = self._outdated, set()
            await asyncio.gather(*(self._try_read(self._refreshing_session, kind) for kind in kinds))
            if self._outdated:
                await asyncio.sleep(_REFRESH_PAUSE)  # a server may announce a change with every list

    async def _try_read(self, session: ServerSession, kind: Kind) -> None:
        try:
            async with asyncio.timeout(self._timeouts.start):
                await self._read(session, kind)
        except (RpcError, WireError, TimeoutError) as error:
            log.warning("Server %s: its list of %s could not be read (%s)", self.name, kind, type(error).__name__)

    def _trace_state(self, state: str, start_seconds: float | None, error: str | None) -> None:
        about = {"state": state, "start_seconds": start_seconds, "entry": self.entry.short_key}
        self._trace("server", self._host.scope, about, error)

    def _trace_stderr(self, scope: Scope, text: str) -> None:
        self._trace("stderr", scope, {"server": self.name, "stderr": text})

    def _trace(self, kind: str, scope: Scope, about: Json, error: str | None = None) -> None:
        def record() -> None:
            with trace(self._events, kind, self.name, CallContext(scope), **about) as step:
                step.error = error

        contextvars.Context().run(record)  # a trace of its own, even when a call is what noticed

    def _notified(self, session: ServerSession, method: str, params: Json) -> None:
        if method not in LIST_CHANGES:
            self._events.publish(ServerNotified(self.id, method, params, session.owner))
        elif session.version:
            self._refresh(session, {kind for kind, (capability, *_) in LISTS.items() if f"/{capability}/" in method})
