"""Which tools a turn wants: the caller's, the pinned, the routed, and those that its history calls for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from contextengine.calls.results.budget import READER
from contextengine.catalog.dispatcher import Catalog
from contextengine.catalog.inventory import Inventory
from contextengine.config.settings import Settings
from contextengine.core.blocks import Block
from contextengine.core.errors import CallRefused
from contextengine.core.scope import Scope
from contextengine.core.tools import BUILTIN_SERVER, Tool
from contextengine.core.turns import InputError, TurnContext
from contextengine.downstream.fleet import Fleet
from contextengine.models.messages.parts import described, of_type
from contextengine.models.messages.prompt import Count
from contextengine.packing.packer import within
from contextengine.routing.rank.ranking import Ranking
from contextengine.routing.rank.wording import steps
from contextengine.routing.render.answer import tool_cards, unavailable
from contextengine.routing.router import DEFAULT_LIMIT, Router
from contextengine.sdk.turn.kinds import CARD, Priority
from contextengine.sdk.turn.notes import as_notes
from contextengine.sdk.turn.prefix_cache import SentPrefix
from contextengine.sdk.turn.request import TurnRequest
from contextengine.sdk.turn.tool_blocks import Wanted, tool_blocks

_SPARE = 4
_RECENT = 6
_DOORS = ("ce_route", "ce_read", "ce_call", READER)


@dataclass(frozen=True)
class ToolChoice:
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
            wanted = Wanted([*required, *_known(inventory, _DOORS)], pinned, ())
            cards = [replace(card, id=f"{card.id}-card", kind=CARD) for card in tool_cards(ranking, count)]
            cards = within(as_notes(cards, Priority.TOOL, count), min(settings.route_budget, share), "`route_budget`")
        else:
            decisive, in_use = _decisive(request.query, ranking), _known(inventory, _in_use(request))
            wanted = Wanted(required, [*pinned, *matches[:decisive], *in_use], matches[decisive:])
        listed = before.tools if before else {}
        kept = [(found[0], listed[name]) for name in listed if (found := inventory.find(name))]
        share = share if settings.tool_budget is None else settings.tool_budget
        return [*tool_blocks(wanted, kept, len(request.exchanges), share, count), *cards]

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


def _decisive(query: str, ranking: Ranking) -> int:
    """How many of the best matches are worth changing the list for: one, and one more for each step of a request."""
    return 1 + len(steps(query)) if ranking.confidence == "good" else 1


def _in_use(request: TurnRequest) -> list[str]:
    """What was called lately, for a follow-up such as "try again", and the reader of a shortened result."""
    recent = request.exchanges[-_RECENT:]
    called = [call["name"] for exchange in reversed(recent) for call in of_type("tool_use", exchange.messages)]
    return [*[READER] * any(READER in described(exchange.results) for exchange in recent), *called]


def _known(inventory: Inventory, names: Iterable[str]) -> list[Tool]:
    return [found[0] for name in names if (found := inventory.find(name))]
