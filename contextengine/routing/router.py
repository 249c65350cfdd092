"""Answers "which tools does this request need?" within the route budget."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

from contextengine.config.settings import Settings
from contextengine.core.background import Background
from contextengine.core.blocks import Block, Pack
from contextengine.core.context import CallContext
from contextengine.core.errors import CallRefused
from contextengine.core.events import CatalogChanged, Events, SubsetChanged
from contextengine.core.names import nearest
from contextengine.core.redaction import redact
from contextengine.core.tools import BUILTIN_SERVER
from contextengine.core.trace import record_pack, record_tokens, span, trace
from contextengine.downstream.fleet import Fleet
from contextengine.models.embedder import Embedder
from contextengine.models.llm import LanguageModels
from contextengine.models.tokens import Tokenizers
from contextengine.packing.forms import clip
from contextengine.packing.packer import pack_text
from contextengine.routing import answer, browsing
from contextengine.routing.catalog import Catalog
from contextengine.routing.costs import ListingCost, remembering
from contextengine.routing.finder import Finder
from contextengine.routing.hierarchy import Hierarchies, Hierarchy
from contextengine.routing.index import ToolIndex
from contextengine.routing.indexer import Indexer
from contextengine.routing.learning import Learner
from contextengine.routing.llm.chooser import Chooser
from contextengine.routing.ranking import Fit, Match, Ranking
from contextengine.routing.subset import next_subset
from contextengine.store.database import Database
from contextengine.store.usage import UsageStore
from contextengine.store.vectors import VectorCache

DEFAULT_LIMIT = 8
_SHORTEST_CARD = 6
_TRACED_CHARACTERS = 2000
_REDACTED_CHARACTERS = 10_000  # well past the cut, so that no secret is cut before it is recognised
_MAPPED_SERVERS = {"weak": 12, "none": 80}


@dataclass(frozen=True)
class Route:
    text: str
    tokens: int
    matches: list[Match]
    """Exactly the tools that the text shows, best first."""
    ranking: str
    pack: Pack
    fit: Fit = "good"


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
        self._embedder = embedder
        self._hierarchies = Hierarchies(settings, models, database)
        self._learner = Learner(settings, UsageStore(database), events, embedder)
        self._finder = Finder(catalog, embedder, Chooser(settings, models, self._hierarchies), self._learner)
        self._background = Background()
        self._listing_cost = ListingCost()
        self._said_lexical = False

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
        return answer.tool_cards(ranking, await self._counter())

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
                route = await self._browse(server, index, context)
            else:
                most = min(limit, self._settings.route_budget // _SHORTEST_CARD)
                ranking, near_misses = await self._finder.find(query, most, server, index, context)
                route = await self._answer(ranking, near_misses, index, context)
                if not any(match.named for match in ranking.matches):  # a name is looked up for the route before it
                    self._learner.routed(redacted, (match.tool for match in route.matches), context)
            count = await self._counter()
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
                unavailable=[status.name for status in answer.unavailable(self._fleet.statuses(context.connection))],
            )
            return route

    async def _counter(self) -> answer.Count:
        return remembering((await self._tokenizers.ready()).count)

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

    async def _answer(self, ranking: Ranking, near: list[Match], index: ToolIndex, context: CallContext) -> Route:
        count = await self._counter()
        strangers = (server for server in self._fleet if server.name not in context.connection.introduced)
        blocks = [*answer.tool_cards(ranking, count), *answer.instructions(strangers, ranking, count)]
        blocks += answer.missing_servers(self._fleet.statuses(context.connection), count)
        if ranking.method == "lexical" and not self._said_lexical:
            self._said_lexical = True
            why = self._embedder.problem or "the embedding model is not ready yet"
            blocks.append(answer.note("lexical", f"Ranking is lexical (by words only): {why}.", count))
        if ranking.fit != "good":
            likely = (match.tool.server for match in [*ranking.matches, *near])
            most = _MAPPED_SERVERS[ranking.fit]
            blocks += browsing.server_map(self._hierarchies.of(index), index.descriptions, likely, most, count)
        servers = len(index.server_numbers.keys() - {BUILTIN_SERVER})
        return self._packed(
            ranking, blocks, partial(answer.render, doubtful=ranking.fit != "good", server_count=servers)
        )

    async def _browse(self, server: str, index: ToolIndex, context: CallContext) -> Route:
        count = await self._counter()
        tools, blocks = browsing.contents(server, self._hierarchies.of(index).get(server, Hierarchy("", {})), count)
        blocks += answer.missing_servers(
            (s for s in self._fleet.statuses(context.connection) if s.name == server), count
        )
        method = "hybrid" if index.meanings and self._embedder.ready else "lexical"
        return self._packed(Ranking([Match(tool, 0.0) for tool in tools], method), blocks, answer.render_contents)

    def _packed(self, ranking: Ranking, blocks: Sequence[Block], render: Callable[[Pack], str]) -> Route:
        count = lru_cache(1)(self._tokenizers.current.count)  # the packer has just counted the final text
        with span("pack", budget=self._settings.route_budget):
            packed, text = pack_text(blocks, self._settings.route_budget, render, count)
        shown = {block.id for block, _ in packed.chosen if block.kind == "tool"}
        matches = [match for match in ranking.matches if match.tool.name in shown]
        return Route(text, count(text), matches, ranking.method, packed, ranking.fit)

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

    async def _index_ahead(self) -> None:
        changed = asyncio.Event()
        self._events.subscribe(CatalogChanged, lambda _: changed.set())
        while True:
            await self._fleet.wait_until_known()
            changed.clear()
            index = await self.indexer.current()
            self._background.spawn(self.catalog_tokens())
            self._background.spawn(self._hierarchies.prepare(index))
            await changed.wait()
            await asyncio.sleep(0.1)  # changes come in bursts
