"""Learning from routes and the successful calls that follow them."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from cachetools import LRUCache

from contextengine.config.settings import Settings
from contextengine.core.background import Background
from contextengine.core.context import CallContext
from contextengine.core.errors import StoreError, StoreUnreachable
from contextengine.core.events import Events
from contextengine.core.payloads import well_formed
from contextengine.core.scope import Scope
from contextengine.core.tools import BUILTIN_SERVER, Tool
from contextengine.core.trace import Trace
from contextengine.models.embedder import Embedder
from contextengine.routing.index.tool_index import Key
from contextengine.routing.usage.past_use import PastUse
from contextengine.store.catalog.usage import StoredUse, UsageStore, Use

log = logging.getLogger(__name__)

_ROUTE_SECONDS = 15 * 60
_ROUTES_PER_CLIENT = 4
_TOOLS_PER_ROUTE = 8
_MAX_CLIENTS = 1000
_MAX_WORKSPACES = 16
_QUERY_CHARACTERS = 500
_BATCH_SECONDS = 0.25
_MANY_USES = 50
_REST_SECONDS = 2.0
_SYNC_WAIT_SECONDS = 1.0
_VECTORS_AT_ONCE = 8

_NO_PAST_USE = PastUse()


@dataclass
class _Route:
    query: str
    shown: set[Key]
    named: set[Key]
    """Without a card, and not called since."""
    when: float = field(default_factory=time.monotonic)
    used: set[Key] = field(default_factory=set)


@dataclass
class _Client:
    routes: deque[_Route] = field(default_factory=lambda: deque(maxlen=_ROUTES_PER_CLIENT))
    last_called: Key | None = None

    def route_that_led_to(self, tool: Key) -> _Route | None:
        """The latest route, unless an earlier one showed the tool more fully: clients send routes side by side."""
        recent = [route for route in reversed(self.routes) if time.monotonic() - route.when < _ROUTE_SECONDS]
        waiting = [route for route in recent if route is recent[0] or not route.used]
        carded = next((r for r in recent if tool in r.used or (tool in r.shown and r in waiting)), None)
        if carded and tool not in carded.used:
            return carded
        return next((route for route in waiting if tool in route.named), carded or next(iter(recent), None))


class Learner:
    """Stores which tools were called successfully after which routes, and keeps `PastUse` in step with the store."""

    def __init__(self, settings: Settings, store: UsageStore, events: Events, embedder: Embedder) -> None:
        self._settings = settings
        self._store = store
        self._embedder = embedder
        self._background = Background()
        self._clients: LRUCache[tuple[str, Scope], _Client] = LRUCache(_MAX_CLIENTS)
        self._unsaved: list[Use] = []
        self._syncing = asyncio.Lock()
        self._learned: LRUCache[str, tuple[object, PastUse]] = LRUCache(_MAX_WORKSPACES)
        self._next_sync: dict[str, asyncio.Task[None]] = {}
        self._rested: dict[str, float] = {}
        """By workspace: when its uses may be loaded again."""
        events.subscribe(Trace, self._traced)

    def routed(self, query: str, shown: Iterable[Tool], named: Iterable[Tool], context: CallContext) -> None:
        """Notes a route, to match later calls with. The query must be redacted already."""
        if self._settings.learn_from_use:
            key = (context.connection.id, context.scope)
            client = self._clients.setdefault(key, _Client())
            text = well_formed(query[:_QUERY_CHARACTERS]).replace("\0", " ")
            cards, names = ({(tool.server, tool.original) for tool in tools} for tools in (shown, named))
            client.routes.append(_Route(text, cards, names))

    async def past_use(self, workspace: str) -> PastUse:
        """The uses that the store has now, from any process. If it is slow to answer, those that were last loaded."""
        if not self._settings.learn_from_use:
            return _NO_PAST_USE
        if time.monotonic() >= self._rested.get(workspace, 0):
            if workspace not in self._next_sync:  # routes that come before it has begun share it
                self._next_sync[workspace] = self._background.spawn(self._sync(workspace))
            await asyncio.wait([self._next_sync[workspace]], timeout=_SYNC_WAIT_SECONDS)
        return self._learned.get(workspace, (None, _NO_PAST_USE))[1]

    async def close(self) -> None:
        async with self._syncing:  # not in the middle of a write
            await self._background.close()
        try:
            await self._save()
        except StoreError as error:
            log.warning("The latest uses of tools were not learned: %s", error)

    def _traced(self, trace: Trace) -> None:
        client = self._clients.get((trace.connection, trace.scope))
        if client is None or trace.kind != "call" or not self._settings.learn_from_use:
            return
        for step in trace.spans:  # a pipeline's steps are calls too
            server, tool = step.attributes.get("server"), step.attributes.get("tool")
            if server and tool and server != BUILTIN_SERVER and not (step.error or trace.root.error):
                self._called(client, (server, tool), trace.scope)

    def _called(self, client: _Client, tool: Key, scope: Scope) -> None:
        previous, client.last_called = client.last_called, tool
        route = client.route_that_led_to(tool)
        for each in client.routes:
            each.named.discard(tool)
        if route is None or tool in route.used or len(route.used) >= _TOOLS_PER_ROUTE:
            return
        route.used.add(tool)
        if not self._unsaved:
            self._background.spawn(self._sync(scope.workspace, after=_BATCH_SECONDS))
        before = previous if previous and previous != tool else (None, None)
        self._unsaved.append(Use(scope.workspace, scope.role, route.query, *tool, *before))

    async def _save(self) -> None:
        uses, self._unsaved = self._unsaved, []
        if uses:
            await self._store.add(uses, time.time())

    async def _sync(self, workspace: str, after: float = 0) -> None:
        await asyncio.sleep(after)
        async with self._syncing:
            self._next_sync.pop(workspace, None)
            try:
                await self._save()
                if time.monotonic() >= self._rested.get(workspace, 0):
                    await self._load(workspace)
            except StoreUnreachable:
                pass  # the store has logged it once, and this runs with every route
            except StoreError as error:
                log.warning("Routing is not learning from use: %s", error)

    async def _load(self, workspace: str) -> None:
        version = (*await self._store.version(workspace), self._embedder.ready)
        if workspace in self._learned and self._learned[workspace][0] == version:
            return
        uses = await self._store.all(Scope(workspace), self._embedder.name)
        unembedded = [use for use in uses if use.vector is None] if self._embedder.ready else []
        fresh = await self._embedded(unembedded[:_VECTORS_AT_ONCE])
        uses = [replace(use, vector=fresh[use.id]) if use.id in fresh else use for use in uses]
        past_use = await asyncio.to_thread(PastUse, uses)
        # Among many clients there is always one more use, and loading them all for each route would be slow.
        if workspace in self._next_sync and len(uses) > _MANY_USES:
            self._rested[workspace] = time.monotonic() + _REST_SECONDS
        self._learned[workspace] = (version if len(unembedded) == len(fresh) else None, past_use)

    async def _embedded(self, uses: list[StoredUse]) -> dict[str, bytes]:
        if not uses:
            return {}
        vectors = await self._embedder.embed_queries([use.query for use in uses])
        fresh = {use.id: vector.tobytes() for use, vector in zip(uses, vectors, strict=True)}
        await self._store.set_vectors(fresh, self._embedder.name)
        return fresh
