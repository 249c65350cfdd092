"""The router, which answers "which tools does this request need?" within the route budget."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from contextengine.catalog.dispatcher import Catalog
from contextengine.catalog.inventory import Inventory, View
from contextengine.config.settings import Settings
from contextengine.core.background import Background, release_freed_memory, repeat
from contextengine.core.blocks import Block, Form, Pack
from contextengine.core.context import CallContext, Connection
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
from contextengine.models.known_counts import KnownCounts
from contextengine.models.llm import LanguageModels
from contextengine.models.tokens import Tokenizers
from contextengine.packing.forms import clip
from contextengine.packing.packer import pack_text
from contextengine.routing.index.indexer import Indexer
from contextengine.routing.index.tool_index import ToolIndex
from contextengine.routing.llm.chooser import Chooser
from contextengine.routing.llm.hierarchy import Hierarchies
from contextengine.routing.rank.intent import with_intent
from contextengine.routing.rank.ranking import NEAR_MISSES, STEP_PLACES, Match, Ranking, rank, worth_naming
from contextengine.routing.rank.wording import steps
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
_SPARE_SUGGESTIONS = 4  # beside one for each step of the prompt
_TRACED_CHARACTERS = 2000
_REDACTED_CHARACTERS = 10_000  # well past the cut, so that no secret is cut before it is recognised


@dataclass
class RouterState:
    """What the router keeps for one view of the catalog, that is, for one workspace and role."""

    view: View
    indexer: Indexer
    hierarchies: Hierarchies
    chooser: Chooser
    composer: Composer
    listing_cost: ListingCost = field(default_factory=ListingCost)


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
        counts: KnownCounts,
        embedder: Embedder,
        models: LanguageModels,
    ) -> None:
        self._settings = settings
        self._catalog = catalog
        self._fleet = fleet
        self._events = events
        self._tokenizers = tokenizers
        self._counts = counts
        self._learner = Learner(settings, UsageStore(database), events, embedder)
        self._database = database
        self._embedder = embedder
        self._models = models
        self._states: dict[View, RouterState] = {}
        self._background = Background()

    @property
    def indexer(self) -> Indexer:
        return self._state().indexer

    def start(self) -> None:
        """Builds the index now and after every change, so that no route has to."""
        self._background.spawn(self._index_ahead())

    async def finish_indexing(self) -> None:
        await self._embedder.wait()
        await self._state().hierarchies.prepare(await self.indexer.finished())

    async def close(self) -> None:
        await self._background.close()
        for state in self._states.values():
            await state.indexer.close()
        await self._learner.close()

    async def catalog_tokens(self, scope: Scope | None = None) -> int:
        """What it would cost to list every permitted downstream tool."""
        state = self._state(scope)
        return await state.listing_cost.of(state.view.inventory, self._counts, self._tokenizers.current.name)

    async def catalog_size(self, scope: Scope | None = None) -> dict[str, int]:
        """The catalog's tools and tokens, for a trace. It is empty while they are not known."""
        state = self._state(scope)
        statuses = state.view.servers.statuses()
        unlisted = [status.state for status in statuses if status.tools is None]
        # A server that has failed would give a client nothing directly either.
        if {"stopped", "starting"} & set(unlisted) or (unlisted and len(unlisted) == len(statuses)):
            return {}
        return {"catalog_tokens": await self.catalog_tokens(scope), "catalog_tools": state.listing_cost.tools}

    async def offer(self, query: str, context: CallContext) -> Sequence[Block]:
        """The router as a Source, for a caller that packs more than tools."""
        count = await self._state(context.scope).composer.counter()
        return answer.tool_cards(await self.rank(query, context, DEFAULT_LIMIT), count)

    async def rank(self, query: str, context: CallContext, limit: int) -> Ranking:
        """The matches alone, for a caller that shows them in its own way."""
        state = self._state(context.scope)
        ranking, _ = await self._find(state, query, limit, None, await self._index(state, None), context)
        return ranking

    async def suggest(
        self, prompt: str, context: CallContext, budget: int, known: Collection[str]
    ) -> tuple[Pack, str] | None:
        """The cards of the hidden tools that a user's prompt clearly needs, less the `known` ones.

        Nobody asked, so a doubtful match gives none. No language model sees the prompt, and nothing is learned from it.
        """
        state, connection = self._state(context.scope), context.connection
        index, past_use = await self._index(state, None), self._learner.past_use(context.scope.workspace)
        limit = min(len(steps(prompt)), STEP_PLACES) + _SPARE_SUGGESTIONS
        ranking = await rank(index, self._embedder, asyncio.ensure_future(past_use), prompt, limit, None)
        matches = [m for m in ranking.matches[:limit] if m.tool.server != BUILTIN_SERVER and not m.tool.pinned]
        ranking = replace(ranking, matches=[match for match in matches if match.tool.name not in known])
        if ranking.confidence != "good" or not ranking.matches:
            return None
        suggested = await state.composer.suggestion(ranking, context, budget)
        if suggested:
            _introduce(connection, suggested[0])
            state.view.servers.start_ahead(ranking.matches[0].tool.server, connection)
        return suggested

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
            context.connection.route_query = redacted
            state = self._state(context.scope)
            server = self._known_server(state.view, server, query)
            index = await self._index(state, server)
            near_misses: list[Match] = []
            if server and not query.strip():
                route = await state.composer.contents(server, index, context)
            else:
                most = min(limit, self._settings.route_budget // _SHORTEST_CARD)
                ranking, near_misses = await self._find(state, query, most, server, index, context)
                if not server and not any(match.named for match in ranking.matches):
                    ranking = with_intent(ranking, query, most, state.view.inventory)
                route = await state.composer.answer(ranking, near_misses, index, context)
                # A tool is looked up by name after a route has shown it, so its use is credited to that route.
                if not any(match.named for match in ranking.matches):
                    self._learner.routed(redacted, (match.tool for match in route.matches), route.more, context)
            count = await state.composer.counter()
            listed = list(context.connection.routed)
            subset_tokens = self._remember(route, context, keep, count)
            list_changed = listed != list(context.connection.routed)
            if list_changed:
                self._events.publish(SubsetChanged(context))
            record_pack(route.pack)
            record_tokens("tools", route.tokens)
            step.attributes.update(
                ranking=route.ranking,
                fit=route.confidence,
                tokenizer=self._tokenizers.current.name,
                **await self.catalog_size(context.scope),
                local=context.connection.local,
                subset_tokens=subset_tokens,
                list_changed=list_changed,
                near_misses=[[match.tool.name, round(match.score, 4)] for match in near_misses],
                more=[tool.name for tool in route.more],
                unavailable=list(route.unavailable),
            )
            return route

    async def _find(
        self, state: RouterState, query: str, limit: int, server: str | None, index: ToolIndex, context: CallContext
    ) -> tuple[Ranking, list[Match]]:
        """The tools to show, and the next best."""
        # Past use is read while the query is embedded.
        past_use = asyncio.ensure_future(self._learner.past_use(context.scope.workspace))
        whole = Ranking([], "none")

        async def local(text: str, most: int, within: str | None) -> Ranking:
            nonlocal whole
            found = await rank(index, self._embedder, past_use, text, most, within)
            if (text, within) == (query, server):
                whole = found
            return Ranking(found.matches[:most], found.method, found.confidence)

        try:
            with span("rank", offered=len(index.tools)):
                ranking = await state.chooser.rank(query, limit, server, index, local, context)
                # A model that left places free has rejected the other tools. One that filled them may have wanted more.
                is_cut_short = ranking.method != "llm" or len(ranking.matches) == limit
                if ranking.method == "llm" and is_cut_short and not whole.matches:
                    await local(query, limit, server)
        finally:
            past_use.cancel()
        named = [t for t in state.view.inventory.named(query.strip(" `\"'\n")) if server in (None, t.server)]
        confidence = ranking.confidence
        if named:
            confidence = "good"
        elif not ranking.matches:
            confidence = "none"
        elif confidence == "none" and server:  # the caller chose the server, so it gets to see its tools
            confidence = "weak"
        top = max((match.score for match in ranking.matches), default=0.0) + 1
        others = [match for match in ranking.matches if match.tool not in named and confidence != "none"]
        matches = [*(Match(tool, top, named=True) for tool in named), *others][:limit]
        chosen = {match.tool.name for match in matches}
        rest = [match for match in whole.matches if match.tool.name not in chosen]
        is_search = confidence != "none" and not any(match.named for match in matches)
        is_guess = whole.confidence == "none" and not server
        likely = worth_naming(whole, len(index.tools)) if is_search and is_cut_short and not is_guess else []
        more = [match for match in likely if match.tool.name not in chosen]
        return Ranking(matches, ranking.method, confidence, ranking.notice, more=more), rest[:NEAR_MISSES]

    def _state(self, scope: Scope | None = None) -> RouterState:
        view = self._catalog.of(scope)
        if view not in self._states:
            # The tools that it has in common with the first view have their vectors from the start.
            first = next((state.indexer for state in self._states.values()), None)
            indexer = Indexer(view, self._embedder, VectorCache(self._database), first)
            hierarchies = Hierarchies(self._settings, self._models, self._database)
            chooser = Chooser(self._settings, self._models, hierarchies)
            composer = Composer(self._settings, view, self._tokenizers, self._embedder, hierarchies)
            self._states[view] = RouterState(view, indexer, hierarchies, chooser, composer)
        return self._states[view]

    async def _index(self, state: RouterState, server: str | None) -> ToolIndex:
        with span("catalog"):
            self._embedder.loading.begin()
            self._tokenizers.loading.begin()
            await self._fleet.wait_until_known(s for s in state.view.servers if server in (None, s.name))
            index = await state.indexer.current()
            if index.tool_vectors:
                await self._embedder.usable()
            return index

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
        """Notes on the connection what the route showed. Returns what the routed part of its list now costs."""
        connection, view = context.connection, self._catalog.of(context.scope)
        tools = [match.tool for match in route.matches]
        _introduce(connection, route.pack)
        if tools and route.confidence == "good":
            view.servers.start_ahead(tools[0].server, connection)
        if connection.exposure != "routed":
            return 0
        return _update_subset(connection, tools, view.inventory, keep, self._settings.route_budget, count)

    async def _warm_up(self) -> None:
        await self.catalog_tokens()
        await self.indexer.finished()
        await asyncio.to_thread(release_freed_memory)

    async def _index_ahead(self) -> None:
        changed = asyncio.Event()
        self._events.subscribe(CatalogChanged, lambda _: changed.set())

        async def index_then_wait() -> None:
            await self._fleet.wait_until_known()
            changed.clear()
            index = await self.indexer.current()
            self._background.spawn(self._warm_up())
            self._background.spawn(self._state().hierarchies.prepare(index))
            await changed.wait()

        await repeat(index_then_wait, 0.1)  # changes come in bursts


def _introduce(connection: Connection, packed: Pack) -> None:
    """Notes which servers' instructions the connection has now been given."""
    told = {b.provenance for b, form in packed.chosen if b.kind == "instructions" and form.name != "mention"}
    connection.introduced |= told & {block.provenance for block, _ in packed.chosen if block.kind == "tool"}


def _update_subset(
    connection: Connection, routed: Sequence[Tool], inventory: Inventory, keep: bool, budget: int, count: Count
) -> int:
    """Chooses the routed tools that the connection's `tools/list` holds, and returns what their definitions cost.

    The newest route's tools go first, best first. With `keep`, earlier routes' tools fill the rest, newest first.
    """
    current = connection.routed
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
    connection.routed = {name: chosen[name] for name in [*current, *chosen] if name in chosen}
    return packed.tokens
