"""Gathers a turn's blocks, phase by phase, and packs them under one budget."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from contextengine.config.settings import Settings
from contextengine.core.blocks import Block
from contextengine.core.events import Events
from contextengine.core.trace import record_pack, record_tokens, span, trace
from contextengine.core.turns import PhaseFinished, TurnAssembled
from contextengine.models.messages.prompt import Count
from contextengine.packing.packer import capped
from contextengine.planning.sparring import Spar
from contextengine.sdk.turn import history
from contextengine.sdk.turn.blocks import HISTORY, IN_REPORTS
from contextengine.sdk.turn.counting import Counter
from contextengine.sdk.turn.executor import ToolExecutor
from contextengine.sdk.turn.fitting import Fitted, fit, in_share, rescored
from contextengine.sdk.turn.offers import Offers
from contextengine.sdk.turn.prefix_cache import PrefixCache, SentPrefix
from contextengine.sdk.turn.replay import Archive
from contextengine.sdk.turn.request import TurnRequest
from contextengine.sdk.turn.results import AssembledContext
from contextengine.sdk.turn.tools import ToolChoice, appended, listed_in

Scorer = Callable[[Block, str], float]
"""From a block, which has its usual score, and the current message."""


@dataclass(frozen=True)
class Assembler:
    """Turns a TurnRequest into an AssembledContext."""

    settings: Settings
    events: Events
    counter: Counter
    tools: ToolChoice
    offers: Offers
    executor: ToolExecutor
    archive: Archive
    scorer: Scorer | None
    prefix_cache: PrefixCache
    spar: Callable[..., Awaitable[Spar]]

    async def assemble(self, request: TurnRequest) -> AssembledContext:
        with trace(self.events, "turn", "assemble", request.context, turn=request.turn):
            room, count = await self.counter.room(request.budget), await self.counter.count()
            # `current` refuses a turn with nothing to answer, before any Source is asked.
            _, prefixes = await asyncio.to_thread(lambda: (request.current, request.prefixes))
            before = self.prefix_cache.before(prefixes)
            said, tools, memory, evidence, sources = await _together(
                self._phase(request, "history", self.offers.history(request, count)),
                self._phase(request, "tools", self.tools.blocks(request, before, room, count)),
                self._phase(request, "memory", self.offers.memory(request, count)),
                self._phase(request, "evidence", self.offers.evidence(request, count)),
                self._phase(request, "sources", self.offers.sources(request, count)),
            )
            blocks, now = [*history.system_blocks(request, count), *tools, *said], request.began
            blocks += in_share(memory, blocks, room, self.settings.memory_budget, "memory's share", now)
            blocks += in_share([*evidence, *sources], blocks, room, room, "the share of evidence and sources", now)
            with span("pack", blocks=len(blocks)):
                fitted = await self._fit(request, blocks, room, before, count)
            return await self._finish(request, fitted)

    async def refine(self, earlier: TurnRequest, fitted: Fitted, request: TurnRequest, query: str) -> AssembledContext:
        """The earlier prompt's tools stay as they are, and the rest makes room if it has to."""
        with trace(self.events, "turn", "refine_tools", request.context, turn=request.turn, refines=earlier.turn):
            count = await self.counter.count()
            required, matches = await self.tools.for_followup(request, query)
            blocks = appended(fitted.pack, required, matches, len(request.exchanges), count)
            measure = partial(self.counter.measure, count=count)
            return await self._finish(request, await fit(blocks, fitted.room, request.began, None, measure))

    async def _phase(self, request: TurnRequest, name: str, gathering: Awaitable[Sequence[Block]]) -> Sequence[Block]:
        with span(name) as step:
            blocks = self._scored(request, await gathering)
            step.attributes["blocks"] = len(blocks)
        self.events.publish(PhaseFinished(request.context.scope, request.turn, name, tuple(blocks)))
        return blocks

    def _scored(self, request: TurnRequest, blocks: Sequence[Block]) -> Sequence[Block]:
        scorer = self.scorer
        return rescored(blocks, lambda block: scorer(block, request.query)) if scorer else blocks

    async def _fit(
        self, request: TurnRequest, blocks: list[Block], room: int, before: SentPrefix | None, count: Count
    ) -> Fitted:
        measure = partial(self.counter.measure, count=count)
        fitted = await fit(blocks, room, request.began, before.cuts if before else None, measure)
        whole = {decision.block.id for decision in fitted.pack.decisions if decision.action == "keep"}
        missing = [place for place in range(request.current) if history.history_id(place) not in whole]
        if recalled := await asyncio.to_thread(history.relevant_dropped, request, missing, count):
            blocks = [capped(d, d.reason) if d.block.kind == HISTORY else d.block for d in fitted.pack.decisions]
            recalled = in_share(self._scored(request, recalled), (), room, room // 8, "their share", request.began)
            fitted = await fit([*blocks, *recalled], room, request.began, {} if before else None, measure)
        return fitted

    async def _finish(self, request: TurnRequest, fitted: Fitted) -> AssembledContext:
        execute = partial(self.executor.execute, context=request.context)
        turn = AssembledContext(
            self.settings.model, self.tools.unavailable(request.context.scope), request, fitted, execute, self.spar
        )
        self.prefix_cache.keep(request.prefixes, SentPrefix(listed_in(fitted.pack), fitted.cuts))
        record_pack(fitted.pack)
        for kind, tokens in turn.tokens.items():
            if tokens:
                record_tokens(IN_REPORTS.get(kind, kind), tokens)
        with span("keep", tokenizer=fitted.tokenizer):
            await self.archive.keep(request, fitted.pack)
        self.events.publish(TurnAssembled(request.context.scope, request.turn, fitted.pack))
        return turn


async def _together(*phases: Awaitable[Sequence[Block]]) -> list[Sequence[Block]]:
    """The first failure is raised as it is, and ends the rest."""
    tasks = [asyncio.ensure_future(phase) for phase in phases]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
