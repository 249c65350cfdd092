"""Which tools a turn wants: the caller's, the pinned, the routed, and those that its history calls for."""

import logging
from collections.abc import Iterable

from contextengine.calls.results.budget import READER
from contextengine.config.settings import Settings
from contextengine.core.blocks import Block
from contextengine.core.errors import CallRefused
from contextengine.core.tools import BUILTIN_SERVER, Tool
from contextengine.core.turns import InputError, TurnContext
from contextengine.downstream.fleet import Fleet
from contextengine.engine.turns.kinds import CARD, Priority
from contextengine.engine.turns.notes import as_notes
from contextengine.engine.turns.request import Request
from contextengine.engine.turns.standing import Standing
from contextengine.engine.turns.toolbox import Wanted, tool_blocks
from contextengine.models.messages.parts import described, of_type
from contextengine.models.messages.prompt import Count
from contextengine.packing.packer import within
from contextengine.routing.answer import tool_cards, unavailable
from contextengine.routing.catalog import Catalog
from contextengine.routing.ranking import Ranking
from contextengine.routing.router import DEFAULT_LIMIT, Router

log = logging.getLogger(__name__)

_COLD_WAIT = 15.0
"""Longer than the proxy's: a model that is not given a tool here cannot ask for it."""
_DECISIVE = {"good": 3, "weak": 1, "none": 0}
"""How many of the best matches are worth changing the list for."""
_RECENT = 6
_DOORS = ("ce_route", "ce_read", "ce_call", READER)


class ToolChoice:
    def __init__(self, settings: Settings, fleet: Fleet, catalog: Catalog, router: Router) -> None:
        self._settings = settings
        self._fleet = fleet
        self._catalog = catalog
        self._router = router

    async def blocks(self, request: Request, before: Standing | None, room: int, count: Count) -> list[Block]:
        settings = self._settings
        await self._fleet.wait_until_known(seconds=_COLD_WAIT)
        required = [await self._required(name, request.context) for name in request.required_tools]
        ranking = await self.rank(request.query, request.context)
        served = [tool for tool in self._catalog.inventory.tools if tool.server != BUILTIN_SERVER]
        matches, pinned = [match.tool for match in ranking.matches], [tool for tool in served if tool.pinned]
        share, cards = min(max(room // 4, settings.route_budget), room // 2), []
        if settings.exposure == "all":
            wanted, share = Wanted(required, [*pinned, *matches, *served], (), most=None), room * 3 // 4
        elif settings.exposure == "stable":
            wanted = Wanted([*required, *self._known(_DOORS)], pinned, ())
            offered = [block for block in tool_cards(ranking, count) if block.id not in request.required_tools]
            cards = [Block(f"{b.id} card", CARD, b.forms, b.score, provenance=b.provenance) for b in offered]
            cards = within(as_notes(cards, Priority.TOOL, count), min(settings.route_budget, share), "`route_budget`")
        else:
            decisive = _DECISIVE[ranking.fit]
            wanted = Wanted(required, [*pinned, *self._in_use(request), *matches[:decisive]], matches[decisive:])
        share = share if settings.tool_budget is None else settings.tool_budget
        find = self._catalog.inventory.find
        kept = [(found[0], listed) for name, listed in (before.tools if before else {}).items() if (found := find(name))]
        return [*tool_blocks(wanted, kept, len(request.exchanges), share, count), *cards]

    async def rank(self, query: str, context: TurnContext) -> Ranking:
        """Only the servers' tools. One of the engine's own is offered when it is required."""
        if not query.strip() or not any(self._fleet):
            return Ranking([], "none", "none")
        ranking = await self._router.rank(query, context, 2 * DEFAULT_LIMIT)
        matches = [match for match in ranking.matches if match.tool.server != BUILTIN_SERVER]
        return Ranking(matches[:DEFAULT_LIMIT], ranking.method, ranking.fit)

    def unavailable(self) -> dict[str, str]:
        """The servers whose tools are unknown or cannot be called, and why."""
        return {status.name: status.error or status.state for status in unavailable(self._fleet.statuses())}

    async def _required(self, name: str, context: TurnContext) -> Tool:
        if len(named := self._catalog.inventory.named(name)) == 1:
            return named[0]
        try:
            return await self._catalog.resolve(name, context)
        except CallRefused as error:
            raise InputError(f"`required_tools`: {str(error).partition(' ce_route ')[0]}") from None

    def _in_use(self, request: Request) -> list[Tool]:
        """What was called lately, for a follow-up such as "try again", and the reader of a shortened result."""
        recent = request.exchanges[-_RECENT:]
        called = [call["name"] for exchange in reversed(recent) for call in of_type("tool_use", exchange.messages)]
        shortened = any(READER in described(exchange.results) for exchange in recent)
        return self._known([*called, *[READER] * shortened])

    def _known(self, names: Iterable[str]) -> list[Tool]:
        return [found[0] for name in names if (found := self._catalog.inventory.find(name))]
