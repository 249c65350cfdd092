"""The blocks that come from the store, and from Sources."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from contextengine.config.settings import Settings
from contextengine.core.blocks import Block, Form, Ref, Source
from contextengine.core.errors import InputError
from contextengine.core.records import USER
from contextengine.core.redaction import redact
from contextengine.memory.conversations.evidence import Evidence, EvidenceStore
from contextengine.memory.memory import Memory
from contextengine.models.messages.prompt import Count
from contextengine.sdk.turn.blocks import EVIDENCE, MEMORY, SOURCE, TASK, Priority, as_notes, note
from contextengine.sdk.turn.request import TurnRequest
from contextengine.store.turns.archive import Origin

log = logging.getLogger(__name__)

_GIVEN_FIRST = 2
"""The caller's own memory goes before pins and handoffs."""


@dataclass(frozen=True)
class Offers:
    """Gathers a turn's task state, memory, evidence and Sources."""

    settings: Settings
    remembered: Memory
    evidence_store: EvidenceStore
    extra: Callable[[], Sequence[Source]]

    def origin_of(self, request: TurnRequest) -> Origin:
        entity = request.context.entity or self.remembered.projects.configured or USER
        return Origin(replace(request.context.scope, entities=None), entity, request.began)

    def task(self, request: TurnRequest, count: Count) -> list[Block]:
        about = Block("task_state", TASK, (), 0, Priority.TASK, provenance="caller")
        return [note(about, request.task_state, count)] if request.task_state else []

    async def memory(self, request: TurnRequest, count: Count) -> list[Block]:
        about = Block("", MEMORY, (), 0, Priority.MEMORY + _GIVEN_FIRST, provenance="caller")
        given = [note(replace(about, id=f"memory-{at}"), text, count) for at, text in enumerate(request.memory)]
        if not self.settings.memory:
            return given
        offered = await self.remembered.offer(request.query, request.context, entity=request.context.entity)
        return given + as_notes([replace(block, refs=(Ref(block.id),)) for block in offered], Priority.MEMORY, count)

    async def evidence(self, request: TurnRequest, count: Count) -> list[Block]:
        scope = self.origin_of(request).scope  # the application has named it, whichever entity it is filed under
        found = await self.evidence_store.read(scope, request.evidence) if request.evidence else []
        return await asyncio.to_thread(lambda: [_cited(evidence, -at, count) for at, evidence in enumerate(found)])

    async def sources(self, request: TurnRequest, count: Count) -> list[Block]:
        sources = [*self.extra(), *request.sources]
        if not all(callable(getattr(source, "offer", None)) for source in sources):
            raise InputError("A Source has `async def offer(self, query, context)`, which returns Blocks.")
        offers = await asyncio.gather(*(self._offer(source, request, count) for source in sources))
        return [block for blocks in offers for block in blocks]

    async def _offer(self, source: Source, request: TurnRequest, count: Count) -> list[Block]:
        """One Source's fault stays its own, and stands among the decisions."""
        try:
            async with asyncio.timeout(self.settings.call_timeout):
                offered = await source.offer(request.query, request.context)
            return await asyncio.to_thread(as_notes, offered, Priority.SOURCE, count)
        except Exception as error:  # noqa: BLE001 - the Source may be the user's own
            name, cause = type(source).__name__, f"{type(error).__name__}: {redact(str(error))[:200]}"
            log.warning("Going on without the Source %s. %s", name, cause)
            return [Block(name, SOURCE, (Form("full", "", 0),), ruled_out=1, why=f"the Source failed ({cause})")]


def _cited(evidence: Evidence, score: float, count: Count) -> Block:
    ref, source = evidence.ref(), evidence.source or evidence.kind
    expires = evidence.expires.timestamp() if evidence.expires else None
    about = Block(str(ref), EVIDENCE, (), score, Priority.EVIDENCE, provenance=source, expires=expires)
    return note(about, f"[{ref}] from {source}:\n{evidence.text}", count, refs=[ref])
