"""Answers "which tools does this request need?" within the route budget."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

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
from contextengine.packing.packer import pack_text
from contextengine.routing import answer
from contextengine.routing.cards import card_forms
from contextengine.routing.catalog import Catalog
from contextengine.routing.costs import ListingCost
from contextengine.routing.hierarchy import Hierarchies
from contextengine.routing.index import Indexer
from contextengine.routing.llm.chooser import Chooser
from contextengine.routing.ranking import Match, Ranking, rank
from contextengine.routing.subset import next_subset
from contextengine.store.database import Database
from contextengine.store.vectors import VectorCache

DEFAULT_LIMIT = 8
_NEAR_MISSES = 20


@dataclass(frozen=True)
class Route:
    text: str
    tokens: int
    matches: list[Match]
    """Exactly the tools that the text shows, best first."""
    ranking: str
    pack: Pack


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
        self._chooser = Chooser(settings, models, self._hierarchies)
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

    async def offer(self, query: str, context: CallContext) -> Sequence[Block]:
        """The router as a Source, for a caller that packs more than tools."""
        count = (await self._tokenizers.ready()).count
        return self._cards((await self._rank(query, DEFAULT_LIMIT, None, context))[0], count)

    async def route(
        self,
        query: str,
        context: CallContext,
        *,
        limit: int = DEFAULT_LIMIT,
        server: str | None = None,
        keep: bool = False,
    ) -> Route:
        with trace(self._events, "route", "ce_route", context, query=redact(query)[:2000], limit=limit) as step:
            ranking, near_misses = await self._rank(query, limit, self._known_server(server), context)
            tokenizer = await self._tokenizers.ready()
            count = tokenizer.count
            cards = self._cards(ranking, count)
            blocks = [*cards, *self._instructions(ranking, context, count), *self._notes(ranking, context, count)]
            with span("pack", budget=self._settings.route_budget):
                packed, text = pack_text(blocks, self._settings.route_budget, answer.render, count)
            shown = [match for match, decision in zip(ranking.matches, packed.decisions, strict=False) if decision.form]
            route = Route(text, count(text), shown, ranking.method, packed)
            listed_before = list(context.connection.routed)
            subset_tokens = self._remember(route, context, keep, count)
            record_pack(packed)
            record_tokens("tools", route.tokens)
            step.attributes.update(
                ranking=ranking.method,
                tokenizer=tokenizer.name,
                catalog_tokens=await self.catalog_tokens(),
                catalog_tools=sum(tool.server != BUILTIN_SERVER for tool in self._catalog.inventory.tools),
                subset_tokens=subset_tokens,
                list_changed=listed_before != list(context.connection.routed),
                near_misses=[[match.tool.name, round(match.score, 4)] for match in near_misses],
                unavailable=[s.name for s in answer.unavailable(self._fleet.statuses(context.connection))],
            )
            return route

    async def catalog_tokens(self) -> int:
        """What it would cost to list every permitted downstream tool."""
        return await self._listing_cost.of(self._catalog.inventory, await self._tokenizers.ready())

    async def _rank(
        self, query: str, limit: int, server: str | None, context: CallContext
    ) -> tuple[Ranking, list[Match]]:
        with span("catalog"):
            await self._fleet.wait_until_known([server] if server else None)
            index = await self.indexer.current()
        passed_over: list[Match] = []

        async def local(text: str, most: int, within: str | None) -> Ranking:
            found = await rank(index, self._embedder, text, most + _NEAR_MISSES, within)
            if text == query:
                passed_over[:] = found.matches
            return Ranking(found.matches[:most], found.method)

        with span("rank", offered=len(index.tools)):
            ranking = await self._chooser.rank(query, limit, server, index, local, context)
        named = [t for t in self._catalog.inventory.named(query.strip(" `\"'\n")) if server in (None, t.server)]
        top = max((match.score for match in ranking.matches), default=0.0) + 1
        others = [match for match in ranking.matches if match.tool not in named]
        matches = [*(Match(tool, top, named=True) for tool in named), *others][:limit]
        chosen = {match.tool.name for match in matches}
        return Ranking(matches, ranking.method), [m for m in passed_over if m.tool.name not in chosen][:_NEAR_MISSES]

    def _known_server(self, name: str | None) -> str | None:
        known = [status.name for status in self._fleet.statuses()]
        if not name or name in (*known, BUILTIN_SERVER):
            return name or None
        close = nearest(name, known) or known[:30]
        raise CallRefused(f"There is no server named `{name[:100]}`. Leave `server` out, or try: {', '.join(close)}.")

    def _cards(self, ranking: Ranking, count: answer.Count) -> list[Block]:
        return [
            Block(
                match.tool.name,
                "tool",
                card_forms(match.tool, count),
                match.score,
                answer.NAMED_TOOL_PRIORITY if match.named else 0,
                provenance=match.tool.server,
            )
            for match in ranking.matches
        ]

    def _instructions(self, ranking: Ranking, context: CallContext, count: answer.Count) -> list[Block]:
        best_scores = {match.tool.server: match.score for match in reversed(ranking.matches)}
        return [
            answer.instructions(server, best_scores[server.name], count)
            for server in self._fleet
            if server.name in best_scores.keys() - context.connection.introduced and server.listing.instructions.strip()
        ]

    def _notes(self, ranking: Ranking, context: CallContext, count: answer.Count) -> list[Block]:
        notes = list(answer.missing_servers(self._fleet.statuses(context.connection), count))
        if ranking.method == "lexical" and not self._said_lexical:
            self._said_lexical = True
            why = self._embedder.problem or "the embedding model is not ready yet"
            notes.append(answer.note("lexical", f"Ranking is lexical (by words only): {why}.", count))
        return notes

    def _remember(self, route: Route, context: CallContext, keep: bool, count: answer.Count) -> int:
        connection = context.connection
        tools = [match.tool for match in route.matches]
        told = {b.provenance for b, form in route.pack.chosen if b.kind == "instructions" and form.name != "mention"}
        connection.introduced |= told & {tool.server for tool in tools}
        if tools:
            self._fleet.start_ahead(tools[0].server, connection)
        if connection.exposure == "routed":
            before, budget = connection.routed, self._settings.route_budget
            connection.routed, tokens = next_subset(
                before, tools, self._catalog.inventory, keep=keep, budget=budget, count=count
            )
            if list(connection.routed) != list(before):
                self._events.publish(SubsetChanged(context))
            return tokens
        return 0

    async def _index_ahead(self) -> None:
        changed = asyncio.Event()
        self._events.subscribe(CatalogChanged, lambda _: changed.set())
        while True:
            await self._fleet.wait_until_known()
            changed.clear()
            await self._hierarchies.prepare(await self.indexer.current())
            await changed.wait()
            await asyncio.sleep(0.1)  # changes come in bursts
