"""Which tools a turn wants."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from contextengine.calls.results.budget import READER
from contextengine.catalog.dispatcher import Catalog
from contextengine.catalog.inventory import Inventory, View
from contextengine.config.settings import Settings
from contextengine.core.blocks import Block
from contextengine.core.errors import CallRefused, InputError
from contextengine.core.scope import Scope
from contextengine.core.tools import BUILTIN_SERVER, Tool
from contextengine.core.turns import TurnContext
from contextengine.downstream.fleet import Fleet
from contextengine.models.messages.additions import CALL, ROUTE
from contextengine.models.messages.pairing import api_name
from contextengine.models.messages.parts import described, of_type, said
from contextengine.models.messages.prompt import Count
from contextengine.packing.forms import clip
from contextengine.packing.packer import within
from contextengine.routing.rank.ranking import Ranking
from contextengine.routing.rank.wording import steps
from contextengine.routing.render.answer import tool_cards, unavailable
from contextengine.routing.router import DEFAULT_LIMIT, Router
from contextengine.sdk.turn.blocks import CARD, NAMES, Priority, as_notes
from contextengine.sdk.turn.request import TurnRequest
from contextengine.sdk.turn.tool_list import Wanted

_SPARE = 4
_RECENT = 6
_NEEDED, _MOST_NEEDED = 3, 6  # of the best matches; one more for each step of the request
_NAMED_A_STEP = 12
_FINDERS = (ROUTE, CALL)
_META_TOOLS = (*_FINDERS, "ce_read", READER)
_FOUND = re.compile(r"^([\w.-]+)(?:\(| \[|$)", re.MULTILINE)  # as a card begins


@dataclass(frozen=True)
class ToolChoice:
    """Chooses the tools that a turn offers."""

    settings: Settings
    fleet: Fleet
    catalog: Catalog
    router: Router
    redact: Callable[[str], str]

    async def wanted(self, request: TurnRequest, count: Count) -> tuple[Wanted, list[Block]]:
        """Also the cards that stand in for the matches, where the list is not to change."""
        settings, view = self.settings, self.catalog.of(request.context.scope)
        await self.wait_for_servers(request.context.scope)
        required = [await self._required(name, request.context) for name in request.required_tools]
        ranking, inventory = await self._rank(request.query, request.context), view.inventory
        permitted = {api_name(tool.name): tool for tool in inventory.tools}
        served = [tool for tool in inventory.tools if tool.server != BUILTIN_SERVER]
        matches, pinned = [match.tool for match in ranking.matches], [tool for tool in served if tool.pinned]
        if settings.exposure == "stable":
            cards = [replace(card, id=f"{card.id}-card", kind=CARD) for card in tool_cards(ranking, count)]
            cards = within(as_notes(cards, Priority.TOOL, count), settings.route_budget, "`route_budget`")
            return Wanted(permitted, [*required, *_known(inventory, _META_TOOLS)], pinned), cards
        stepped = len(steps(request.query)) if ranking.confidence == "good" else 0
        best = matches[: min(_NEEDED + stepped, _MOST_NEEDED) if ranking.confidence == "good" else 1]
        found = _found(request, inventory)
        needed = [*found, *pinned, *best, *_known(inventory, _in_use(request))]
        more = [match.tool for match in ranking.more][: _NAMED_A_STEP * (1 + stepped)]
        wanted = Wanted(permitted, required, needed, matches, _finders(view), [*matches, *more], found)
        return (replace(wanted, optional=[*matches, *served], most=None) if settings.exposure == "all" else wanted), []

    async def wait_for_servers(self, scope: Scope) -> None:
        # Longer than the proxy waits, because the first request's tools open every later one.
        await self.fleet.wait_until_known(self.catalog.of(scope).servers, self.settings.start_timeout / 2)

    def share(self, room: int) -> int:
        """The tokens that tools may take, besides the required ones."""
        if self.settings.tool_budget is not None:
            return self.settings.tool_budget
        return (
            room * 3 // 4
            if self.settings.exposure == "all"
            else min(max(room // 4, self.settings.route_budget), room // 2)
        )

    def reader(self, request: TurnRequest) -> list[Tool]:
        """`ce_result`, unless the caller has no tools at all and so would not run it."""
        view = self.catalog.of(request.context.scope)
        runs_tools = request.required_tools or any(view.servers) or any(of_type("tool_use", request.messages))
        return _known(view.inventory, [READER]) if runs_tools and self.settings.tool_budget != 0 else []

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
        ranked = [match for match in (*ranking.matches, *ranking.more) if match.tool.server != BUILTIN_SERVER]
        shown = min(DEFAULT_LIMIT, sum(match.tool.server != BUILTIN_SERVER for match in ranking.matches))
        return Ranking(ranked[:shown], ranking.method, ranking.confidence, more=ranked[shown:])

    async def _required(self, name: str, context: TurnContext) -> Tool:
        if len(named := self.catalog.of(context.scope).inventory.named(name)) == 1:
            return named[0]
        try:
            return await self.catalog.resolve(name, context)
        except CallRefused as error:
            raise InputError(f"`required_tools`: {str(error).partition(' ce_route ')[0]}") from None


def _finders(view: View) -> list[Tool]:
    """`ce_route`'s description ends with what is behind it."""
    servers = clip(", ".join(server.name for server in view.servers), 600)
    return [
        replace(tool, definition={**tool.definition, "description": f"{tool.description} {servers}"})
        if tool.original == ROUTE
        else tool
        for tool in _known(view.inventory, _FINDERS)
    ]


def _found(request: TurnRequest, inventory: Inventory) -> list[Tool]:
    """What the model's latest routes have shown. One of the engine's own that needs approval has to be required."""
    names: list[str] = []
    for exchange in request.exchanges[-_RECENT // 2 :]:
        calls = of_type("tool_use", exchange.messages)
        routes = {call["id"] for call in calls if call["name"] == ROUTE and call["input"].get("query")}
        answers = (result for result in exchange.results if result.get("tool_use_id") in routes)
        names[:0] = [name for answer in answers for name in _FOUND.findall(said(answer["content"]))]
    found = (tool for tool in _known(inventory, names) if tool.original not in _FINDERS)
    return [tool for tool in found if not (tool.server == BUILTIN_SERVER and tool.ask)]


def _in_use(request: TurnRequest) -> list[str]:
    """What was called lately, for a follow-up such as "try again", and the reader of a shortened result."""
    recent = request.exchanges[-_RECENT:]
    called = [call["name"] for exchange in reversed(recent) for call in of_type("tool_use", exchange.messages)]
    shortened = any(READER in described(exchange.results) for exchange in recent)
    return [READER] * shortened + [name for name in called if name not in _FINDERS]


def _known(inventory: Inventory, names: Iterable[str]) -> list[Tool]:
    return [found[0] for name in names if (found := inventory.find(name))]


def names_note(tools: Sequence[Tool], count: Count) -> list[Block]:
    """Names tools that may suit the request, at a few tokens each."""
    if not tools:
        return []
    sizes = dict.fromkeys((len(tools), max(len(tools) // 3, 1)))
    texts = (f"To use one, {ROUTE} its name: {' '.join(api_name(t.name) for t in tools[:size])}" for size in sizes)
    return as_notes([Block.of("more_tools", *texts, kind=NAMES)], Priority.NAMES, count)
