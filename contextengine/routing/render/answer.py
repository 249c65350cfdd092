"""The answer to a route: tool cards, their servers' instructions, and notes on what is missing."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from contextengine.catalog.inventory import View
from contextengine.config.settings import Settings
from contextengine.core.blocks import Block, Pack
from contextengine.core.context import CallContext, Connection
from contextengine.core.errors import BudgetError
from contextengine.core.tools import BUILTIN_SERVER, Tool
from contextengine.core.trace import span
from contextengine.core.turns import TurnContext
from contextengine.downstream.server import Downstream, ServerStatus
from contextengine.models.embedder import Embedder
from contextengine.models.tokens import Tokenizers
from contextengine.packing.forms import clip, counted
from contextengine.packing.packer import pack_text
from contextengine.routing.index.categories import Hierarchy
from contextengine.routing.index.tool_index import ToolIndex
from contextengine.routing.llm.hierarchy import Hierarchies
from contextengine.routing.rank.confidence import Confidence
from contextengine.routing.rank.ranking import Match, Ranking
from contextengine.routing.render import directory
from contextengine.routing.render.cards import SHORTENED, Count, card_forms
from contextengine.routing.render.costs import remembering
from contextengine.routing.render.more import more_tools

_MAPPED_SERVERS = {"weak": 12, "none": 80}
_NOTE_PRIORITY = 2
_NAMED_TOOL_PRIORITY = 1
_FULL_CARDS = 2
_FRAME_TOKENS = 60
_LAST = -1000.0  # below any tool's score

_MORE = "more tools"
_THROUGH_CE_CALL = "Call with ce_read if read-only, else ce_call, giving name and arguments."
_SUGGESTED = "These tools may suit the request, and need no ce_route; for any other, use ce_route."
_APPENDED = "These tools can now be called."
_BY_NAME = "Call each by its own name; use ce_call only for one that is not in your tool list."
_HOW_TO_EXPAND = f"For a {SHORTENED} tool's whole schema, ce_route its name."
_NOTHING_FITS = "No tool matches. Try other words for what the tool should do, in English too."
_NO_ROOM = "No matching tool fits in `route_budget`; the user has to raise it."
_LOW_CONFIDENCE = "No tool clearly matches; these are only the nearest, and may all be wrong."
_SERVERS = "Servers and their categories (ce_route with only `server` lists one's tools):"
_STATE_WORDS = {"starting": "still starting", "failed": "down", "needs login": "in need of a login"}


@dataclass(frozen=True)
class Route:
    """A route's answer: its text, and the tools and decisions behind it."""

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
    more: Sequence[Tool] = ()
    """The tools that the text names without a card, best first."""


@dataclass
class Composer:
    """Gathers what a route's answer could hold, and packs it into the route budget."""

    settings: Settings
    view: View
    tokenizers: Tokenizers
    embedder: Embedder
    hierarchies: Hierarchies
    _said_lexical: bool = False

    async def counter(self) -> Count:
        return remembering((await self.tokenizers.ready()).count)

    async def answer(self, ranking: Ranking, near_misses: list[Match], index: ToolIndex, context: CallContext) -> Route:
        count = await self.counter()
        not_introduced = (server for server in self.view.servers if server.name not in context.connection.introduced)
        cards = tool_cards(ranking, count)
        if self._appends(context):  # their definitions follow with the next request
            cards = [replace(card, forms=card.forms[-1:]) for card in cards]
        blocks = [*cards, *instructions(not_introduced, ranking, count)]
        missing = unavailable(self.view.servers.statuses(context.connection))
        blocks += missing_servers(missing, count)
        blocks += intents(ranking, count)
        if ranking.method == "lexical" and not self._said_lexical:
            self._said_lexical = True
            why = self.embedder.problem or "the embedding model is not ready yet"
            blocks.append(note("lexical", f"Ranking is lexical (by words only): {why}.", count))
        if ranking.notice:
            blocks.append(note("notice", ranking.notice, count))
        if ranking.confidence != "good":
            likely = (match.tool.server for match in [*ranking.matches, *near_misses])
            most = _MAPPED_SERVERS[ranking.confidence]
            blocks += directory.server_map(self.hierarchies.of(index), likely, most, count)
        servers = len(index.server_numbers.keys() - {BUILTIN_SERVER})
        how = _APPENDED if self._appends(context) else how_to_call(context.connection)
        to_text = partial(render, how=how, low_confidence=ranking.confidence != "good", server_count=servers)
        room = _room_for_names(blocks, self.settings.route_budget)
        more = more_tools(ranking.more, room, count, can_call=not self._appends(context))
        if more.tools:
            blocks.append(Block(_MORE, "note", counted({"full": more.text}, count), priority=_NAMED_TOOL_PRIORITY))
        route = self._packed(ranking, blocks, to_text, missing)
        is_shown = any(block.id == _MORE for block, _ in route.pack.chosen)
        return replace(route, more=more.tools) if is_shown else route

    async def suggestion(self, ranking: Ranking, context: CallContext, budget: int) -> tuple[Pack, str] | None:
        """Cards and instructions that come with a prompt. None if the budget holds no card."""
        count = await self.counter()
        not_introduced = (server for server in self.view.servers if server.name not in context.connection.introduced)
        blocks = [*tool_cards(ranking, count), *instructions(not_introduced, ranking, count)]
        to_text = partial(render, how=f"{_SUGGESTED} {_THROUGH_CE_CALL}", low_confidence=False, server_count=0)
        with suppress(BudgetError):
            packed, text = pack_text(blocks, budget, to_text, count)
            if any(block.kind == "tool" for block, _ in packed.chosen):
                return packed, text
        return None

    async def contents(self, server: str, index: ToolIndex, context: CallContext) -> Route:
        count = await self.counter()
        hierarchy = self.hierarchies.of(index).get(server, Hierarchy("", {}, described=False))
        tools, blocks = directory.contents(server, hierarchy, count)
        missing = unavailable(s for s in self.view.servers.statuses(context.connection) if s.name == server)
        blocks += missing_servers(missing, count)
        method = "hybrid" if index.tool_vectors and self.embedder.ready else "lexical"
        to_text = partial(render_contents, how=how_to_call(context.connection))
        return self._packed(Ranking([Match(tool, 0.0) for tool in tools], method), blocks, to_text, missing)

    def _appends(self, context: CallContext) -> bool:
        return isinstance(context, TurnContext) and self.settings.exposure != "stable"

    def _packed(
        self, ranking: Ranking, blocks: Sequence[Block], render: Callable[[Pack], str], missing: Sequence[ServerStatus]
    ) -> Route:
        count = lru_cache(1)(self.tokenizers.current.count)  # the packer has just counted the final text
        with span("pack", budget=self.settings.route_budget):
            packed, text = pack_text(blocks, self.settings.route_budget, render, count)
        shown = {block.id for block, _ in packed.chosen if block.kind == "tool"}
        matches = [match for match in ranking.matches if match.tool.name in shown]
        down = [status.name for status in missing]
        return Route(text, count(text), matches, ranking.method, packed, ranking.confidence, down, [*ranking.intents])


def _room_for_names(blocks: Sequence[Block], budget: int) -> int:
    """The tokens for naming more tools: up to a third of the budget, and whatever else the cards leave.

    The best cards in full, the others' signatures, the notes and a mention of the instructions come first. Names come
    before the others' schemas, since one schema costs as much as ten names.
    """
    cards = [block for block in blocks if block.kind == "tool"]
    best = [card.forms[0].tokens for card in cards[:_FULL_CARDS] if card.forms[0].tokens < budget // 3]
    first = sum(best) + sum(block.forms[-1].tokens for block in blocks if block.kind != "server")
    everything = sum(block.forms[0].tokens for block in blocks)
    room = max(min(budget // 3, budget - first - _FRAME_TOKENS), budget - everything - _FRAME_TOKENS)
    return max(room, 0)


def how_to_call(connection: Connection) -> str:
    """The sentence on how to call a tool: by name where possible, since the client's approvals go by name."""
    return _BY_NAME if connection.exposure == "all" else _THROUGH_CE_CALL


def render(pack: Pack, *, how: str, low_confidence: bool, server_count: int) -> str:
    offered = [decision for decision in pack.decisions if decision.block.kind == "tool"]
    tools = [decision for decision in offered if decision.form]
    if not tools:
        heading = [_NO_ROOM if offered else _NOTHING_FITS]
    elif low_confidence:
        heading = [_LOW_CONFIDENCE, how]
    else:
        heading = [how]
    if how != _APPENDED and any(decision.form and decision.form.name != "full" for decision in tools):
        heading.append(_HOW_TO_EXPAND)
    owners = {decision.block.provenance for decision in tools}
    parts = [
        form.text
        for block, form in pack.chosen
        if block.kind != "server" and (block.kind != "instructions" or block.provenance in owners)
    ]
    if servers := [form.text for block, form in pack.chosen if block.kind == "server"]:
        parts.append("\n".join([_SERVERS, *servers, *_more(server_count - len(servers), "servers")]))
    return "\n\n".join([" ".join(heading), *parts])


def render_contents(pack: Pack, *, how: str) -> str:
    unseen = sum(decision.block.kind == "tool" and not decision.form for decision in pack.decisions)
    heading = f"{how} For a tool's whole schema, ce_route its name."
    lines = [form.text for _, form in pack.chosen]
    return "\n".join([heading, *lines, *_more(unseen, "tools; add a query to search them")])


def tool_cards(ranking: Ranking, count: Count) -> list[Block]:
    """A block for each match. With low confidence, all but the first are one line, so that they do not mislead."""
    blocks = []
    for place, match in enumerate(ranking.matches):
        forms = card_forms(match.tool, count)
        if place > 0 and ranking.confidence != "good":
            forms = forms[-1:]
        priority = _NAMED_TOOL_PRIORITY if match.named else 0
        blocks.append(Block(match.tool.name, "tool", forms, match.score, priority, provenance=match.tool.server))
    return blocks


def _more(number: int, things: str) -> list[str]:
    return [f"…and {number:,} more {things}."] if number > 0 else []


def note(name: str, text: str, count: Count) -> Block:
    return Block(name, "note", counted({"full": text}, count), priority=_NOTE_PRIORITY)


def intents(ranking: Ranking, count: Count) -> list[Block]:
    """A note that names the built-in tools for the request. It takes only spare room."""
    if not ranking.intents:
        return []
    phrases = ", ".join(f"{intent} ({', '.join(tools)})" for intent, tools in ranking.intents.items())
    return [Block("intent", "note", counted({"full": f"Built in for this request: {phrases}."}, count), _LAST)]


def instructions(servers: Iterable[Downstream], ranking: Ranking, count: Count) -> list[Block]:
    """The servers' instructions. The top tool's server's rank beside that tool; the others' take only spare room."""
    if ranking.confidence != "good" or not ranking.matches:
        return []
    first, owners = ranking.matches[0], {match.tool.server for match in ranking.matches}
    return [
        _instructions(server, first.score if server.name == first.tool.server else _LAST, count)
        for server in servers
        if server.name in owners and server.listing.instructions.strip()
    ]


def _instructions(server: Downstream, score: float, count: Count) -> Block:
    heading, text = f"Instructions from {server.name}", server.listing.instructions.strip()
    rest = f"{heading} ({SHORTENED}; ce_status with this server has them all):"
    forms = {
        "full": f"{heading}:\n{text}",
        "start": f"{rest} {clip(text, 2000)}",
        "mention": f"{rest} {clip(text, 40)}",
    }
    return Block(f"{server.name} instructions", "instructions", counted(forms, count), score, provenance=server.name)


def unavailable(statuses: Iterable[ServerStatus]) -> list[ServerStatus]:
    return [s for s in statuses if s.state in ("failed", "needs login") or (s.tools is None and s.state != "ready")]


def missing_servers(missing: Sequence[ServerStatus], count: Count) -> Sequence[Block]:
    """Names the servers whose tools are unknown or cannot be called. The causes compete with the cards for room."""
    if not missing:
        return []
    states = [
        f"{clip(status.name, 60)} ({_STATE_WORDS.get(status.state, _STATE_WORDS['starting'])})" for status in missing
    ]
    names = {
        "full": f"Servers not available: {', '.join(states)}. ce_status has the details.",
        "count": f"{len(missing)} servers are not available; ce_status names them.",
    }
    causes = [
        Block(f"{status.name} cause", "note", counted({"full": status.short_error(300)}, count), _LAST)
        for status in missing[:3]
        if status.error
    ]
    return [Block("missing servers", "note", counted(names, count), priority=_NOTE_PRIORITY), *causes]
