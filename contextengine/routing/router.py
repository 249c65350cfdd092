"""Answers "which tools does this request need?" within the route budget."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from contextengine.catalog.dispatcher import Catalog
from contextengine.catalog.inventory import Inventory, View
from contextengine.config.settings import Settings
from contextengine.core.background import Background, release_freed_memory, repeat
from contextengine.core.blocks import Block, Form
from contextengine.core.context import CallContext
from contextengine.core.errors import CallRefused
from contextengine.core.events import CatalogChanged, Events, SubsetChanged
from contextengine.core.names import nearest
from contextengine.core.payloads import compact
from contextengine.core.redaction import redact
from contextengine.core.scope import Scope
from contextengine.core.tools import BUILTIN_SERVER, Tool
from contextengine.core.trace import record_pack, record_tokens, span, trace
from contextengine.downstream.fleet import Fleet
from contextengine.models.embedder import Embedder
from contextengine.models.llm import LanguageModels
from contextengine.models.tokens import Tokenizers
from contextengine.packing.forms import clip
from contextengine.packing.packer import pack_text
from contextengine.routing.index.indexer import Indexer
from contextengine.routing.index.tool_index import ToolIndex
from contextengine.routing.llm.chooser import Chooser
from contextengine.routing.llm.hierarchy import Hierarchies
from contextengine.routing.rank.confidence import Confidence
from contextengine.routing.rank.intent import with_intent
from contextengine.routing.rank.ranking import NEAR_MISSES, Match, Ranking, rank
from contextengine.routing.render import answer
from contextengine.routing.render.answer import Composer, Route
from contextengine.routing.render.cards import Count
from contextengine.routing.render.costs import ListingCost
from contextengine.routing.usage.learning import Learner
from contextengine.store.catalog.usage import UsageStore
from contextengine.store.catalog.vectors import VectorCache
from contextengine.store.database import Database

__all__ = ["DEFAULT_LIMIT", "Route", "Router"]

DEFAULT_LIMIT = 8
_SHORTEST_CARD = 6
_TRACED_CHARACTERS = 2000
_REDACTED_CHARACTERS = 10_000  # well past the cut, so that no secret is cut before it is recognised


class ToolFinder:
    def __init__(self, view: View, embedder: Embedder, chooser: Chooser, learner: Learner) -> None:
        self._view = view
        self._embedder = embedder
        self._chooser = chooser
        self._learner = learner

    async def find(
        self, query: str, limit: int, server: str | None, index: ToolIndex, context: CallContext
    ) -> tuple[Ranking, list[Match]]:
        """The tools to show, and the next best."""
        past_use = asyncio.ensure_future(
            self._learner.past_use(context.scope.workspace)
        )  # read while the query is embedded
        candidates: list[Match] = []

        async def local(text: str, most: int, within: str | None) -> Ranking:
            found = await rank(index, self._embedder, past_use, text, most, within)
            if (text, within) == (query, server):
                candidates[:] = found.matches
            return Ranking(found.matches[:most], found.method, found.confidence)

        try:
            with span("rank", offered=len(index.tools)):
                ranking = await self._chooser.rank(query, limit, server, index, local, context)
        finally:
            past_use.cancel()
        named = [t for t in self._view.inventory.named(query.strip(" `\"'\n")) if server in (None, t.server)]
        confidence: Confidence = "good" if named else ranking.confidence if ranking.matches else "none"
        # The caller chose the server, so it gets to see its tools.
        if confidence == "none" and server and ranking.matches:
            confidence = "weak"
        top = max((match.score for match in ranking.matches), default=0.0) + 1
        others = [match for match in ranking.matches if match.tool not in named and confidence != "none"]
        matches = [*(Match(tool, top, named=True) for tool in named), *others][:limit]
        chosen = {match.tool.name for match in matches}
        near_misses = [match for match in candidates if match.tool.name not in chosen][:NEAR_MISSES]
        return Ranking(matches, ranking.method, confidence, ranking.notice), near_misses


class RouterState:
    """The index, ranker and renderer for one view of the catalog."""

    def __init__(
        self,
        view: View,
        like: "RouterState | None",
        *,
        settings: Settings,
        database: Database,
        tokenizers: Tokenizers,
        embedder: Embedder,
        models: LanguageModels,
        learner: Learner,
    ) -> None:
        """The tools that it has in common with `like` have their vectors from the start."""
        self.view = view
        self.indexer: Indexer = Indexer(view, embedder, VectorCache(database), like.indexer if like else None)
        self.hierarchies = Hierarchies(settings, models, database)
        self.finder = ToolFinder(view, embedder, Chooser(settings, models, self.hierarchies), learner)
        self.composer = Composer(settings, view, tokenizers, embedder, self.hierarchies)
        self.listing_cost = ListingCost()


class Router:
    """Ranks the catalog's tools for a request, and answers `ce_route` within the route budget."""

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
        self._settings = settings
        self._catalog = catalog
        self._fleet = fleet
        self._events = events
        self._tokenizers = tokenizers
        self._learner = Learner(settings, UsageStore(database), events, embedder)
        self._new_state = partial(
            RouterState,
            settings=settings,
            database=database,
            tokenizers=tokenizers,
            embedder=embedder,
            models=models,
            learner=self._learner,
        )
        self._states: dict[View, RouterState] = {}
        self._background = Background()

    @property
    def indexer(self) -> Indexer:
        return self._state().indexer

    def start(self) -> None:
        """Builds the index now and after every change, so that no route has to."""
        self._background.spawn(self._index_ahead())

    async def finish_indexing(self) -> None:
        await self._state().hierarchies.prepare(await self.indexer.finished())

    async def close(self) -> None:
        await self._background.close()
        for state in self._states.values():
            await state.indexer.close()
        await self._learner.close()

    async def catalog_tokens(self, scope: Scope | None = None) -> int:
        """What it would cost to list every permitted downstream tool."""
        state = self._state(scope)
        return await state.listing_cost.of(state.view.inventory, await self._tokenizers.ready())

    async def offer(self, query: str, context: CallContext) -> Sequence[Block]:
        """The router as a Source, for a caller that packs more than tools."""
        count = await self._state(context.scope).composer.counter()
        return answer.tool_cards(await self.rank(query, context, DEFAULT_LIMIT), count)

    async def rank(self, query: str, context: CallContext, limit: int) -> Ranking:
        """The matches alone, for a caller that shows them in its own way."""
        state = self._state(context.scope)
        return (await state.finder.find(query, limit, None, await self._index(state, None), context))[0]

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
            state = self._state(context.scope)
            server = self._known_server(state.view, server, query)
            index = await self._index(state, server)
            near_misses: list[Match] = []
            if server and not query.strip():
                route = await state.composer.contents(server, index, context)
            else:
                most = min(limit, self._settings.route_budget // _SHORTEST_CARD)
                ranking, near_misses = await state.finder.find(query, most, server, index, context)
                if not server and not any(match.named for match in ranking.matches):
                    ranking = with_intent(ranking, near_misses, query, most, state.view.inventory)
                route = await state.composer.answer(ranking, near_misses, index, context)
                if not any(match.named for match in ranking.matches):  # a name is looked up for the route before it
                    self._learner.routed(redacted, (match.tool for match in route.matches), context)
            count = await state.composer.counter()
            listed = list(context.connection.routed)
            subset_tokens = self._remember(route, context, keep, count)
            if list_changed := listed != list(context.connection.routed):
                self._events.publish(SubsetChanged(context))
            record_pack(route.pack)
            record_tokens("tools", route.tokens)
            step.attributes.update(
                ranking=route.ranking,
                fit=route.confidence,
                tokenizer=self._tokenizers.current.name,
                catalog_tokens=await self.catalog_tokens(context.scope),
                catalog_tools=state.listing_cost.tools,
                subset_tokens=subset_tokens,
                list_changed=list_changed,
                near_misses=[[match.tool.name, round(match.score, 4)] for match in near_misses],
                unavailable=list(route.unavailable),
            )
            return route

    def _state(self, scope: Scope | None = None) -> RouterState:
        view = self._catalog.of(scope)
        if view not in self._states:
            self._states[view] = self._new_state(view, next(iter(self._states.values()), None))
        return self._states[view]

    async def _index(self, state: RouterState, server: str | None) -> ToolIndex:
        with span("catalog"):
            await self._fleet.wait_until_known(s for s in state.view.servers if server in (None, s.name))
            return await state.indexer.current()

    def _known_server(self, view: View, name: str | None, query: str) -> str | None:
        if (not name and query.strip()) or name == BUILTIN_SERVER:
            return name or None
        known = [status.name for status in view.servers.statuses()]
        if not name:
            choice = clip(", ".join(known), 600) or BUILTIN_SERVER
            raise CallRefused(f"Give a `query` (the task in plain words), or a `server` to list its tools: {choice}")
        if name in known:
            return name
        close = nearest(name, known) or known[:30]
        raise CallRefused(f"There is no server named `{name[:100]}`. Leave `server` out, or try: {', '.join(close)}.")

    def _remember(self, route: Route, context: CallContext, keep: bool, count: Count) -> int:
        """Returns what the routed part of the connection's list now costs."""
        connection, view = context.connection, self._catalog.of(context.scope)
        tools = [match.tool for match in route.matches]
        told = {b.provenance for b, form in route.pack.chosen if b.kind == "instructions" and form.name != "mention"}
        connection.introduced |= told & {tool.server for tool in tools}
        if tools and route.confidence == "good":
            view.servers.start_ahead(tools[0].server, connection)
        if connection.exposure != "routed":
            return 0
        inventory, budget = view.inventory, self._settings.route_budget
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

        async def index_then_wait() -> None:
            await self._fleet.wait_until_known()
            changed.clear()
            index = await self.indexer.current()
            self._background.spawn(self._settle())
            self._background.spawn(self._state().hierarchies.prepare(index))
            await changed.wait()

        await repeat(index_then_wait, 0.1)  # changes come in bursts


def next_subset(
    current: dict[str, int],
    routed: Sequence[Tool],
    inventory: Inventory,
    *,
    keep: bool,
    budget: int,
    count: Callable[[str], int],
) -> tuple[dict[str, int], int]:
    """The newest route's tools go first, best first; with `keep`, earlier routes' fill the rest, newest first.

    Returns the subset and what its definitions cost.
    """
    number = max(current.values(), default=0) + 1
    candidates = {tool.name: (tool, number) for tool in routed if not tool.pinned}
    for name, earlier in current.items() if keep else ():
        if found := inventory.find(name):
            candidates.setdefault(name, (found[0], earlier))
    blocks = []
    for name, (tool, route) in candidates.items():
        definition = compact(tool.listed)
        blocks.append(Block(name, "tool", (Form("definition", definition, count(definition)),), priority=route))
    packed, _ = pack_text(blocks, budget, lambda pack: ",".join(form.text for _, form in pack.chosen), count)
    chosen = {block.id: block.priority for block, _ in packed.chosen}
    # Tools that stay keep their places, so that the client's cached prompt changes as late as possible.
    return {name: chosen[name] for name in [*current, *chosen] if name in chosen}, packed.tokens
