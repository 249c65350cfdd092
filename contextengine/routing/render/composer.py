"""Gathers what a route's answer could hold, and packs it into the route budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

from contextengine.catalog.inventory import View
from contextengine.config.settings import Settings
from contextengine.core.blocks import Block, Pack
from contextengine.core.context import CallContext
from contextengine.core.tools import BUILTIN_SERVER
from contextengine.core.trace import span
from contextengine.downstream.server import ServerStatus
from contextengine.models.embedder import Embedder
from contextengine.models.tokens import Tokenizers
from contextengine.packing.packer import pack_text
from contextengine.routing.index.tool_index import ToolIndex
from contextengine.routing.llm.hierarchy import Hierarchies, Hierarchy
from contextengine.routing.rank.confidence import Confidence
from contextengine.routing.rank.ranking import Match, Ranking
from contextengine.routing.render import answer, directory
from contextengine.routing.render.answer import Count
from contextengine.routing.render.costs import remembering

_MAPPED_SERVERS = {"weak": 12, "none": 80}


@dataclass(frozen=True)
class Route:
    text: str
    tokens: int
    matches: list[Match]
    """Exactly the tools that the text shows, best first."""
    ranking: str
    pack: Pack
    confidence: Confidence
    unavailable: Sequence[str]
    """The servers whose tools are unknown or cannot be called."""
    intents: Sequence[str]


class Composer:
    def __init__(
        self, settings: Settings, view: View, tokenizers: Tokenizers, embedder: Embedder, hierarchies: Hierarchies
    ) -> None:
        self._settings = settings
        self._view = view
        self._tokenizers = tokenizers
        self._embedder = embedder
        self._hierarchies = hierarchies
        self._said_lexical = False

    async def counter(self) -> Count:
        return remembering((await self._tokenizers.ready()).count)

    async def answer(self, ranking: Ranking, near: list[Match], index: ToolIndex, context: CallContext) -> Route:
        count = await self.counter()
        strangers = (server for server in self._view.servers if server.name not in context.connection.introduced)
        blocks = [*answer.tool_cards(ranking, count), *answer.instructions(strangers, ranking, count)]
        missing = answer.unavailable(self._view.servers.statuses(context.connection))
        blocks += answer.missing_servers(missing, count)
        blocks += answer.intents(ranking, count)
        if ranking.method == "lexical" and not self._said_lexical:
            self._said_lexical = True
            why = self._embedder.problem or "the embedding model is not ready yet"
            blocks.append(answer.note("lexical", f"Ranking is lexical (by words only): {why}.", count))
        if ranking.notice:
            blocks.append(answer.note("notice", ranking.notice, count))
        if ranking.confidence != "good":
            likely = (match.tool.server for match in [*ranking.matches, *near])
            most = _MAPPED_SERVERS[ranking.confidence]
            blocks += directory.server_map(self._hierarchies.of(index), likely, most, count)
        servers = len(index.server_numbers.keys() - {BUILTIN_SERVER})
        how = answer.how_to_call(context.connection)
        render = partial(answer.render, how=how, doubtful=ranking.confidence != "good", server_count=servers)
        return self._packed(ranking, blocks, render, missing)

    async def contents(self, server: str, index: ToolIndex, context: CallContext) -> Route:
        count = await self.counter()
        hierarchy = self._hierarchies.of(index).get(server, Hierarchy("", {}, described=False))
        tools, blocks = directory.contents(server, hierarchy, count)
        missing = answer.unavailable(s for s in self._view.servers.statuses(context.connection) if s.name == server)
        blocks += answer.missing_servers(missing, count)
        method = "hybrid" if index.tool_vectors and self._embedder.ready else "lexical"
        render = partial(answer.render_contents, how=answer.how_to_call(context.connection))
        return self._packed(Ranking([Match(tool, 0.0) for tool in tools], method), blocks, render, missing)

    def _packed(
        self, ranking: Ranking, blocks: Sequence[Block], render: Callable[[Pack], str], missing: Sequence[ServerStatus]
    ) -> Route:
        count = lru_cache(1)(self._tokenizers.current.count)  # the packer has just counted the final text
        with span("pack", budget=self._settings.route_budget):
            packed, text = pack_text(blocks, self._settings.route_budget, render, count)
        shown = {block.id for block, _ in packed.chosen if block.kind == "tool"}
        matches = [match for match in ranking.matches if match.tool.name in shown]
        unavailable = [status.name for status in missing]
        return Route(
            text, count(text), matches, ranking.method, packed, ranking.confidence, unavailable, [*ranking.intents]
        )
