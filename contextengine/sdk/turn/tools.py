"""A turn's tools: which it wants, and their blocks. They open the prompt, so their list changes seldom."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from contextengine.calls.results.budget import READER
from contextengine.catalog.dispatcher import Catalog
from contextengine.catalog.inventory import Inventory
from contextengine.config.settings import Settings
from contextengine.core.blocks import Block, Form, Pack
from contextengine.core.errors import CallRefused, InputError
from contextengine.core.payloads import Json, compact
from contextengine.core.scope import Scope
from contextengine.core.tools import BUILTIN_SERVER, Tool
from contextengine.core.turns import TurnContext
from contextengine.downstream.fleet import Fleet
from contextengine.models.messages.pairing import api_name
from contextengine.models.messages.parts import described, of_type
from contextengine.models.messages.prompt import Count, api_schema, tool_tokens
from contextengine.models.messages.reading import plain
from contextengine.packing.forms import clip
from contextengine.packing.packer import capped, within
from contextengine.routing.rank.ranking import Ranking
from contextengine.routing.rank.wording import steps
from contextengine.routing.render.answer import tool_cards, unavailable
from contextengine.routing.render.cards import bare_schema
from contextengine.routing.router import DEFAULT_LIMIT, Router
from contextengine.sdk.turn.blocks import CARD, TOOL, Priority, as_notes
from contextengine.sdk.turn.prefix_cache import Listed, SentPrefix
from contextengine.sdk.turn.request import TurnRequest

MOST_TOOLS = 96
"""Below the limit, since the caller or a follow-up may add more."""
_PROVIDERS_LIMIT = 128
_BRIEF_CHARACTERS = 200
_SHARE = "the tools' share"
_SPARE = 4
_RECENT = 6
_META_TOOLS = ("ce_route", "ce_read", "ce_call", READER)


@dataclass(frozen=True)
class Wanted:
    """The tools that a turn wants, by how much it wants them."""

    required: Sequence[Tool]
    needed: Sequence[Tool]
    """Worth changing the list for, best first."""
    optional: Sequence[Tool]
    """Added only when the list changes anyway."""
    most: int | None = MOST_TOOLS


def tool_blocks(
    wanted: Wanted, before: Sequence[tuple[Tool, Listed]], place: int, share: int, count: Count
) -> list[Block]:
    """`place` is how far the conversation has come. A tool's score is when it was last wanted, and how much."""
    ranked = {tool.name: tool for tool in (*wanted.required, *wanted.needed, *wanted.optional)}
    required = {tool.name for tool in wanted.required}
    asked = {
        name: tool_block(tool, place + 1 / rank, count, required=name in required)
        for rank, (name, tool) in enumerate(ranked.items(), 2)
    }
    earlier = {tool.name: _as_before(tool, listed, asked.get(tool.name), count) for tool, listed in before}
    added = [asked[name] for name in sorted(asked.keys() - earlier.keys())]
    if earlier and all(tool.name in earlier for tool in (*wanted.required, *wanted.needed)):
        added = [_left_out(block, "a lesser match, not worth breaking the cached prefix for") for block in added]
    blocks = [*earlier.values(), *added]
    shown = [block for block in blocks if block.open_forms and not block.required]
    most = wanted.most or len(blocks)
    if sum(block.open_forms[0].tokens for block in shown) <= share and len(shown) <= most:
        return blocks
    # The list is full, so it is rebuilt: this turn's tools, and the most recent others up to half of the share.
    fresh = within(list(asked.values()), share, _SHARE)
    room = share // 2 - sum(block.open_forms[0].tokens for block in fresh if block.open_forms and not block.required)
    others = sorted((block for name, block in earlier.items() if name not in asked), key=lambda block: -block.score)
    slots = max(most // 2 - len(fresh), 0)
    stepped = [
        *fresh,
        *within([replace(block, forms=block.open_forms[:1], ruled_out=0) for block in others[:slots]], room, _SHARE),
        *(_left_out(block, "not asked for lately, and the list of tools was full") for block in others[slots:]),
    ]
    by_id = {block.id: block for block in stepped}
    return [by_id[block.id] for block in blocks]


def tool_block(tool: Tool, score: float, count: Count, *, required: bool = False) -> Block:
    full = _form("full", tool, tool.description, tool.schema, count)
    brief = _form("brief", tool, clip(tool.description, _BRIEF_CHARACTERS), bare_schema(tool.schema), count)
    forms = (full,) if required or brief.tokens >= full.tokens else (full, brief)
    return Block(api_name(tool.name), TOOL, forms, score, Priority.TOOL, required, tool.server)


def listed_in(packed: Pack) -> Mapping[str, Listed]:
    tools = (decision for decision in packed.decisions if decision.block.kind == TOOL and decision.form)
    return {d.block.id: Listed(int(capped(d, "").open_forms[0].name != "full"), d.block.score) for d in tools}


def _as_before(tool: Tool, listed: Listed, asked: Block | None, count: Count) -> Block:
    block = asked or tool_block(tool, listed.wanted, count)
    why = "" if asked and not listed.ruled_out else "as in the last turn, so that the cached prefix holds"
    return replace(block, ruled_out=min(listed.ruled_out, len(block.forms) - 1), why=why)


def _left_out(block: Block, why: str) -> Block:
    return replace(block, ruled_out=len(block.forms), why=why)


def _form(name: str, tool: Tool, description: str, schema: Json, count: Count) -> Form:
    definition = plain({"name": api_name(tool.name), "description": description, "input_schema": api_schema(schema)})
    return Form(name, compact(definition), tool_tokens(definition, count))


def appended(packed: Pack, required: Sequence[Tool], matches: Sequence[Tool], place: int, count: Count) -> list[Block]:
    """The pack's blocks with more tools. Those that it sent keep their forms and places, and nothing grows."""
    sent = {
        block.id: replace(block, forms=(form,), ruled_out=0, required=True)
        for block, form in packed.chosen
        if block.kind == TOOL
    }
    new: dict[str, Block] = {}
    for rank, tool in enumerate([*required, *matches], 2):
        block = tool_block(tool, place + 1 / rank, count, required=tool in required)
        if block.id not in sent and block.id not in new:
            full = not block.required and len(sent) + len(new) >= _PROVIDERS_LIMIT
            new[block.id] = _left_out(block, "the list of tools is full") if full else block
    others = [capped(d, d.reason) for d in packed.decisions if d.block.kind != TOOL]
    return [*sent.values(), *new.values(), *others]


@dataclass(frozen=True)
class ToolChoice:
    """Chooses the tools that a turn offers."""

    settings: Settings
    fleet: Fleet
    catalog: Catalog
    router: Router
    redact: Callable[[str], str]

    async def blocks(self, request: TurnRequest, before: SentPrefix | None, room: int, count: Count) -> list[Block]:
        settings, view = self.settings, self.catalog.of(request.context.scope)
        # Longer than the proxy waits, because a model that is not given a tool here cannot ask for it.
        await self.fleet.wait_until_known(view.servers, settings.start_timeout / 2)
        required = [await self._required(name, request.context) for name in request.required_tools]
        ranking, inventory = await self._rank(request.query, request.context), view.inventory
        served = [tool for tool in inventory.tools if tool.server != BUILTIN_SERVER]
        matches, pinned = [match.tool for match in ranking.matches], [tool for tool in served if tool.pinned]
        share, cards = min(max(room // 4, settings.route_budget), room // 2), []
        if settings.exposure == "all":
            wanted, share = Wanted(required, [*pinned, *matches, *served], (), most=None), room * 3 // 4
        elif settings.exposure == "stable":
            wanted = Wanted([*required, *_known(inventory, _META_TOOLS)], pinned, ())
            cards = [replace(card, id=f"{card.id}-card", kind=CARD) for card in tool_cards(ranking, count)]
            cards = within(as_notes(cards, Priority.TOOL, count), min(settings.route_budget, share), "`route_budget`")
        else:
            needed, in_use = _needed_count(request.query, ranking), _known(inventory, _in_use(request))
            wanted = Wanted(required, [*pinned, *matches[:needed], *in_use], matches[needed:])
        listed = before.tools if before else {}
        earlier = [(found[0], listed[name]) for name in listed if (found := inventory.find(name))]
        share = share if settings.tool_budget is None else settings.tool_budget
        return [*tool_blocks(wanted, earlier, len(request.exchanges), share, count), *cards]

    async def for_followup(self, request: TurnRequest, query: str) -> tuple[list[Tool], list[Tool]]:
        """The required tools, and the matches."""
        required = [await self._required(name, request.context) for name in request.required_tools]
        return required, [match.tool for match in (await self._rank(query, request.context)).matches]

    def unavailable(self, scope: Scope) -> dict[str, str]:
        """The servers whose tools are unknown or cannot be called, and why."""
        return {s.name: s.error or s.state for s in unavailable(self.catalog.of(scope).servers.statuses())}

    async def _rank(self, query: str, context: TurnContext) -> Ranking:
        """Only the servers' tools. One of the engine's own is offered when it is required."""
        if not query.strip() or not any(self.catalog.of(context.scope).servers):
            return Ranking([], "none", "none")
        ranking = await self.router.rank(self.redact(query), context, DEFAULT_LIMIT + _SPARE)
        matches = [match for match in ranking.matches if match.tool.server != BUILTIN_SERVER]
        return Ranking(matches[:DEFAULT_LIMIT], ranking.method, ranking.confidence)

    async def _required(self, name: str, context: TurnContext) -> Tool:
        if len(named := self.catalog.of(context.scope).inventory.named(name)) == 1:
            return named[0]
        try:
            return await self.catalog.resolve(name, context)
        except CallRefused as error:
            raise InputError(f"`required_tools`: {str(error).partition(' ce_route ')[0]}") from None


def _needed_count(query: str, ranking: Ranking) -> int:
    """How many of the best matches are worth changing the list for: one, and one more for each step of a request."""
    return 1 + len(steps(query)) if ranking.confidence == "good" else 1


def _in_use(request: TurnRequest) -> list[str]:
    """What was called lately, for a follow-up such as "try again", and the reader of a shortened result."""
    recent = request.exchanges[-_RECENT:]
    called = [call["name"] for exchange in reversed(recent) for call in of_type("tool_use", exchange.messages)]
    shortened = any(READER in described(exchange.results) for exchange in recent)
    return [READER, *called] if shortened else called


def _known(inventory: Inventory, names: Iterable[str]) -> list[Tool]:
    return [found[0] for name in names if (found := inventory.find(name))]
