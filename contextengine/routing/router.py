"""Answers "which tools does this request need?" within the route budget."""

import asyncio
from collections.abc import Sequence

from contextengine.config.settings import Settings
from contextengine.core.background import Background
from contextengine.core.blocks import Block
from contextengine.core.context import CallContext
from contextengine.core.errors import CallRefused
from contextengine.core.events import CatalogChanged, Events, SubsetChanged
from contextengine.core.heap import release_freed_memory
from contextengine.core.names import nearest
from contextengine.core.redaction import redact
from contextengine.core.tools import BUILTIN_SERVER
from contextengine.core.trace import record_pack, record_tokens, span, trace
from contextengine.downstream.fleet import Fleet
from contextengine.models.embedder import Embedder
from contextengine.models.llm import LanguageModels
from contextengine.models.tokens import Tokenizers
from contextengine.packing.forms import clip
from contextengine.routing import answer
from contextengine.routing.catalog import Catalog
from contextengine.routing.composer import Composer, Route
from contextengine.routing.costs import ListingCost
from contextengine.routing.finder import Finder
from contextengine.routing.hierarchy import Hierarchies
from contextengine.routing.index import ToolIndex
from contextengine.routing.indexer import Indexer
from contextengine.routing.learning import Learner
from contextengine.routing.llm.chooser import Chooser
from contextengine.routing.ranking import Match
from contextengine.routing.subset import next_subset
from contextengine.store.database import Database
from contextengine.store.usage import UsageStore
from contextengine.store.vectors import VectorCache

__all__ = ["DEFAULT_LIMIT", "Route", "Router"]

DEFAULT_LIMIT = 8
_SHORTEST_CARD = 6
_TRACED_CHARACTERS = 2000
_REDACTED_CHARACTERS = 10_000  # well past the cut, so that no secret is cut before it is recognised


class Router:
    def __init__(
        self,
        settings: Settings,
        catalog: Catalog,
        fleet: Fleet,
        database: Database,
        events: Events,
        tokenizers: Tokenizers,
        embedder: Embedder,
        models: LanguageModels,
    ) -> None:
        self.indexer = Indexer(catalog, fleet, embedder, VectorCache(database))
        self._settings = settings
        self._catalog = catalog
        self._fleet = fleet
        self._events = events
        self._tokenizers = tokenizers
        self._hierarchies = Hierarchies(settings, models, database)
        self._learner = Learner(settings, UsageStore(database), events, embedder)
        self._finder = Finder(catalog, embedder, Chooser(settings, models, self._hierarchies), self._learner)
        self._composer = Composer(settings, fleet, tokenizers, embedder, self._hierarchies)
        self._background = Background()
        self._listing_cost = ListingCost()

    def start(self) -> None:
        """Builds the index now and after every change, so that no route has to."""
        self._background.spawn(self._index_ahead())

    async def finish_indexing(self) -> None:
        await self._hierarchies.prepare(await self.indexer.finished())

    async def close(self) -> None:
        await self._background.close()
        await self.indexer.close()
        await self._learner.close()

    async def catalog_tokens(self) -> int:
        """What it would cost to list every permitted downstream tool."""
        return await self._listing_cost.of(self._catalog.inventory, await self._tokenizers.ready())

    async def offer(self, query: str, context: CallContext) -> Sequence[Block]:
        """The router as a Source, for a caller that packs more than tools."""
        ranking, _ = await self._finder.find(query, DEFAULT_LIMIT, None, await self._index(None), context)
        return answer.tool_cards(ranking, await self._composer.counter())

    async def route(
        self,
        query: str,
        context: CallContext,
        *,
        limit: int = DEFAULT_LIMIT,
        server: str | None = None,
        keep: bool = False,
    ) -> Route:
        """With a server and no query, it lists that server's categories and tools."""
        redacted = redact(query[:_REDACTED_CHARACTERS])[:_TRACED_CHARACTERS]
        with trace(self._events, "route", "ce_route", context, query=redacted, limit=limit) as step:
            server = self._known_server(server, query)
            index = await self._index(server)
            near_misses: list[Match] = []
            if server and not query.strip():
                route = await self._composer.contents(server, index, context)
            else:
                most = min(limit, self._settings.route_budget // _SHORTEST_CARD)
                ranking, near_misses = await self._finder.find(query, most, server, index, context)
                route = await self._composer.answer(ranking, near_misses, index, context)
                if not any(match.named for match in ranking.matches):  # a name is looked up for the route before it
                    self._learner.routed(redacted, (match.tool for match in route.matches), context)
            count = await self._composer.counter()
            listed = list(context.connection.routed)
            subset_tokens = self._remember(route, context, keep, count)
            if list_changed := listed != list(context.connection.routed):
                self._events.publish(SubsetChanged(context))
            record_pack(route.pack)
            record_tokens("tools", route.tokens)
            step.attributes.update(
                ranking=route.ranking,
                fit=route.fit,
                tokenizer=self._tokenizers.current.name,
                catalog_tokens=await self.catalog_tokens(),
                catalog_tools=self._listing_cost.tools,
                subset_tokens=subset_tokens,
                list_changed=list_changed,
                near_misses=[[match.tool.name, round(match.score, 4)] for match in near_misses],
                unavailable=list(route.unavailable),
            )
            return route

    async def _index(self, server: str | None) -> ToolIndex:
        with span("catalog"):
            await self._fleet.wait_until_known([server] if server else None)
            return await self.indexer.current()

    def _known_server(self, name: str | None, query: str) -> str | None:
        if (not name and query.strip()) or name == BUILTIN_SERVER:
            return name or None
        known = [status.name for status in self._fleet.statuses()]
        if not name:
            choice = clip(", ".join(known), 600) or BUILTIN_SERVER
            raise CallRefused(f"Give a `query` (the task in plain words), or a `server` to list its tools: {choice}")
        if name in known:
            return name
        close = nearest(name, known) or known[:30]
        raise CallRefused(f"There is no server named `{name[:100]}`. Leave `server` out, or try: {', '.join(close)}.")

    def _remember(self, route: Route, context: CallContext, keep: bool, count: answer.Count) -> int:
        """Returns what the routed part of the connection's list now costs."""
        connection = context.connection
        tools = [match.tool for match in route.matches]
        told = {b.provenance for b, form in route.pack.chosen if b.kind == "instructions" and form.name != "mention"}
        connection.introduced |= told & {tool.server for tool in tools}
        if tools and route.fit == "good":
            self._fleet.start_ahead(tools[0].server, connection)
        if connection.exposure != "routed":
            return 0
        inventory, budget = self._catalog.inventory, self._settings.route_budget
        connection.routed, cost = next_subset(
            connection.routed, tools, inventory, keep=keep, budget=budget, count=count
        )
        return cost

    async def _settle(self) -> None:
        await self.catalog_tokens()
        await self._tokenizers.finished()
        await self.indexer.finished()
        await asyncio.to_thread(release_freed_memory)

    async def _index_ahead(self) -> None:
        changed = asyncio.Event()
        self._events.subscribe(CatalogChanged, lambda _: changed.set())
        while True:
            await self._fleet.wait_until_known()
            changed.clear()
            index = await self.indexer.current()
            self._background.spawn(self._settle())
            self._background.spawn(self._hierarchies.prepare(index))
            await changed.wait()
            await asyncio.sleep(0.1)  # changes come in bursts
