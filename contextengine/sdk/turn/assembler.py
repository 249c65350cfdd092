"""Gathers a turn's blocks, phase by phase, and packs them under one budget."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from contextengine.calls.results.budget import Results
from contextengine.config.settings import Settings
from contextengine.core.blocks import Block, Pack
from contextengine.core.errors import StoreError
from contextengine.core.events import Events
from contextengine.core.payloads import digest
from contextengine.core.trace import record_pack, record_tokens, span, trace
from contextengine.core.turns import PhaseFinished, TurnAssembled
from contextengine.memory.conversations.recaps import Recaps
from contextengine.models.messages.prompt import Count
from contextengine.packing.packer import capped, pack, smaller_budget
from contextengine.planning.sparring import Spar
from contextengine.sdk.turn.blocks import CALLER, HISTORY, IN_REPORTS, MESSAGE, STRUCTURAL, SUMMARY, SYSTEM, TOOL
from contextengine.sdk.turn.counting import Counter
from contextengine.sdk.turn.executor import ToolExecutor
from contextengine.sdk.turn.fitting import Fitted, render
from contextengine.sdk.turn.history import DROPPED, FULL, Cuts, History
from contextengine.sdk.turn.layout import Arranger, Layout, Offered
from contextengine.sdk.turn.offers import Offers
from contextengine.sdk.turn.prefix_cache import PrefixCache, SentPrefix
from contextengine.sdk.turn.replay import Archive
from contextengine.sdk.turn.request import TurnRequest
from contextengine.sdk.turn.results import AssembledContext
from contextengine.sdk.turn.tool_list import Listed, ToolList, Wanted, with_more
from contextengine.sdk.turn.tools import ToolChoice
from contextengine.store.turns.archive import Origin

log = logging.getLogger(__name__)

_CHANGED = "the system prompt, a tool's definition or a text that had to be redacted differs"
_ORDER = {SYSTEM: 0, TOOL: 1, CALLER: 1, SUMMARY: 2, HISTORY: 3, MESSAGE: 3}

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
    recaps: Recaps
    results: Results
    executor: ToolExecutor
    archive: Archive
    scorer: Scorer | None
    prefix_cache: PrefixCache
    spar: Callable[..., Awaitable[Spar]]

    async def assemble(self, request: TurnRequest) -> AssembledContext:
        with trace(self.events, "turn", "assemble", request.context, turn=request.turn):
            room, count = await self.counter.room(request.budget), await self.counter.count()
            # `current` refuses a turn with nothing to answer, before any Source is asked.
            await asyncio.to_thread(lambda: (request.current, request.prefixes))
            origin = self.offers.origin_of(request)
            arranger = await self._gather(request, origin, room, count)
            history, sent, offered = arranger.history, arranger.sent, arranger.offered
            layouts: list[Layout] = []

            async def blocks(budget: int) -> list[Block]:
                layouts.append(layout := await asyncio.to_thread(arranger.layout, budget))
                summary = await self._summary(history, origin, layout, sent)
                return sorted([*summary, *layout.blocks], key=lambda block: _ORDER.get(block.kind, len(_ORDER)))

            with span("pack"):
                could_have_notes = not self.prefix_cache.is_stored(request) and bool(offered.memory or offered.sources)
                is_known = not (request.has_additions or could_have_notes)
                fitted = await self._fit(request, blocks, room, arranger.tools.by_name, sent, is_known)
            cuts = _cuts_of(fitted.pack, layouts[-1].cuts)
            await self._keep_readable(history, fitted.pack, cuts)
            given = [request.memory, request.task_state, [block.forms[0].text for block in offered.sources]]
            if sent and (last := sent.bindings.get(sent.length)) not in fitted.rendered.starts:
                fitted = replace(fitted, change=layouts[-1].change or (_CHANGED if last else ""))
            return await self._finish(request, fitted, arranger.tools.by_name, cuts, digest(given))

    async def refine(self, earlier: AssembledContext, request: TurnRequest, query: str) -> AssembledContext:
        """The earlier prompt's tools stay as they are, and the rest makes room if it has to."""
        with trace(self.events, "turn", "refine_tools", request.context, turn=request.turn, refines=earlier.id):
            count, sent = await self.counter.count(), earlier._sent
            required, matches = await self.tools.for_followup(request, query)
            tools = with_more(earlier.pack, required, matches, len(request.exchanges), count)
            others = [capped(d, d.reason) for d in earlier.decisions if d.block.kind not in (TOOL, CALLER)]

            async def blocks(_: int) -> list[Block]:
                return [*tools, *others]

            fitted = await self._fit(request, blocks, earlier.budget, (), sent, is_known=False)
            fitted = replace(fitted, change="`refine_tools_for_followup` added to the list of tools")
            return await self._finish(request, fitted, (), _cuts_of(fitted.pack, sent.cuts), sent.given)

    async def _gather(self, request: TurnRequest, origin: Origin, room: int, count: Count) -> Arranger:
        sent, reader = await self.prefix_cache.before(request, origin), self.tools.reader(request)
        history, cuts = History(request, count, readable=bool(reader)), sent.cuts if sent else Cuts()
        task, chosen = self.offers.task(request, count), list[tuple[ToolList, Wanted, list[Block]]]()

        async def said() -> list[Block]:
            return [*await asyncio.to_thread(history.blocks, cuts, cuts, ""), *task]

        async def tools() -> list[Block]:
            wanted, cards = await self.tools.wanted(request, count)
            scored = partial(self._scored, request)
            chosen.append(
                (ToolList(wanted, sent.tools if sent else (), request.answered, scored, count), wanted, cards)
            )
            return [*await asyncio.to_thread(chosen[0][0].candidates), *cards]

        _, _, memory, evidence, sources = await _together(
            self._phase(request, "history", said()),
            self._phase(request, "tools", tools()),
            self._phase(request, "memory", self.offers.memory(request, count)),
            self._phase(request, "evidence", self.offers.evidence(request, count)),
            self._phase(request, "sources", self.offers.sources(request, count)),
        )
        [(tool_list, wanted, cards)], summarised = chosen, 0
        if self.settings.was_written("compaction_threshold") and request.current > cuts.folded:
            summarised = (
                await self.recaps.latest(origin, request.prefixes[: request.current + 1], by_count=True)
            ).folded
        offered = Offered(task, cards, memory, [*evidence, *sources], wanted.named)
        scored, share = partial(self._scored, request), self.tools.share
        return Arranger(
            self.settings, history, tool_list, share, reader, offered, sent, summarised, room, scored, count
        )

    async def _phase(self, request: TurnRequest, name: str, gathering: Awaitable[Sequence[Block]]) -> Sequence[Block]:
        with span(name) as step:
            blocks = self._scored(request, await gathering)
            step.attributes["blocks"] = len(blocks)
        self.events.publish(PhaseFinished(request.context.scope, request.turn, name, tuple(blocks)))
        return blocks

    def _scored(self, request: TurnRequest, blocks: Sequence[Block]) -> Sequence[Block]:
        if (scorer := self.scorer) is None:
            return blocks
        return [b if b.required else replace(b, score=float(scorer(b, request.query))) for b in blocks]

    async def _summary(self, history: History, origin: Origin, layout: Layout, sent: SentPrefix | None) -> list[Block]:
        if not (cuts := layout.cuts).folded:
            return []
        shown = {place for place, form in history.shown(cuts) if form != DROPPED}
        text = await self.recaps.of(
            origin, history.exchanges[: cuts.folded], history.request.prefixes, shown, by_count=cuts.by_count
        )
        why = "" if sent and sent.cuts.folded == cuts.folded else layout.reason
        return [history.summary(cuts, text, layout.summary_room, why)]

    async def _fit(
        self,
        request: TurnRequest,
        blocks_within: Callable[[int], Awaitable[list[Block]]],
        room: int,
        by_name: Collection[str],
        sent: SentPrefix | None,
        is_known: bool,
    ) -> Fitted:
        """Packs for ever smaller budgets, until the prompt is within the room as the provider measures it."""
        count, budget = await self.counter.count(), room
        bindings: Mapping[int, str] = sent.bindings if sent else {}
        settled = sent.length if sent and sent.length < request.answered else request.current
        while True:
            blocks = await blocks_within(budget)
            packed = pack(blocks, budget, request.began)
            rendered = await asyncio.to_thread(render, packed, request, by_name, bindings, settled, is_known=is_known)
            tokens, tokenizer = await self.counter.measure(rendered.prompt, count)
            if tokens <= room:
                return Fitted(packed, rendered, room, tokens, tokenizer, "")
            budget = min(smaller_budget(blocks, packed, tokens, room), budget - 1)

    async def _keep_readable(self, history: History, packed: Pack, cuts: Cuts) -> None:
        """Stores what the prompt refers to, and again if it has expired since."""
        redact = self.tools.redact
        texts = {
            id: partial(lambda make: redact(make()), make) for id, make in history.referred_to(packed, cuts).items()
        }
        try:
            await self.results.keep_as(texts, history.request.context.scope)
        except StoreError as error:
            log.warning("What was cut from the history cannot be read again. %s", error)

    async def _finish(
        self, request: TurnRequest, fitted: Fitted, by_name: Collection[str], cuts: Cuts, given: str
    ) -> AssembledContext:
        chosen = fitted.pack.chosen
        tools = [
            Listed(block.id, form.name if block.kind == TOOL else CALLER, block.score, block.place, block.id in by_name)
            for block, form in chosen
            if block.kind in (TOOL, CALLER)
        ]
        notes = [
            replace(block, forms=(form,), ruled_out=0, why="", required=False)
            for block, form in chosen
            if block.kind not in STRUCTURAL
        ]
        sent = SentPrefix(request.answered, fitted.room, tools, notes, cuts, fitted.rendered.bindings, given)
        execute, unavailable = (
            partial(self.executor.execute, context=request.context),
            self.tools.unavailable(request.context.scope),
        )
        turn = AssembledContext(self.settings.model, unavailable, request, fitted, sent, execute, self.spar)
        record_pack(fitted.pack)
        for kind, tokens in turn.tokens.items():
            if tokens:
                record_tokens(IN_REPORTS.get(kind, kind), tokens)
        with span("keep", tokenizer=fitted.tokenizer):
            origin = self.offers.origin_of(request)
            await self.prefix_cache.keep(request, origin, sent)
            await self.archive.keep(request, origin, fitted.pack)
        self.events.publish(TurnAssembled(request.context.scope, request.turn, fitted.pack))
        return turn


def _cuts_of(packed: Pack, planned: Cuts) -> Cuts:
    """With what the packer has cut beyond the plan, which is mostly a large last result."""
    said = (d for d in packed.decisions if d.block.kind == HISTORY and d.block.place is not None)
    forms = {d.block.place or 0: d.form.name if d.form else DROPPED for d in said}
    return replace(planned, forms={**planned.forms, **{place: form for place, form in forms.items() if form != FULL}})


async def _together(*phases: Awaitable[Sequence[Block]]) -> list[Sequence[Block]]:
    """The first failure is raised as it is, and ends the rest."""
    tasks = [asyncio.ensure_future(phase) for phase in phases]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
