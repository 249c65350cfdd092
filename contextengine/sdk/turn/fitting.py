"""Packs a turn's blocks so that the prompt, as it is rendered and measured, is within the budget."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from contextengine.core.blocks import Block, Pack
from contextengine.models.messages.prompt import Prompt
from contextengine.packing.packer import least, too_small, within
from contextengine.packing.steps import Cuts, cuts_of, pack_in_steps
from contextengine.sdk.turn.kinds import HISTORY, Priority
from contextengine.sdk.turn.rendering import render

Measure = Callable[[Prompt], Awaitable[tuple[int, str]]]


@dataclass(frozen=True)
class Fitted:
    pack: Pack
    """Its budget is the one that gives these decisions, which is less than the room by what framing took."""
    prompt: Prompt
    room: int
    tokens: int
    tokenizer: str

    @property
    def cuts(self) -> Cuts:
        return cuts_of(self.pack, _history([decision.block for decision in self.pack.decisions]))


async def fit(blocks: Sequence[Block], room: int, now: float, before: Cuts | None, measure: Measure) -> Fitted:
    history = _history(blocks)
    latest = {block.id for block in blocks if block.id in history and block.priority == Priority.LATEST}

    def packed_within(budget: int) -> tuple[Pack, Prompt]:
        packed = pack_in_steps(blocks, budget, now, history=history, latest=latest, before=before)
        return packed, render(packed)

    budget = room
    while True:
        packed, prompt = await asyncio.to_thread(packed_within, budget)
        tokens, tokenizer = await measure(prompt)
        if tokens <= room:
            return Fitted(packed, prompt, room, tokens, tokenizer)
        if packed.tokens <= least(blocks):
            raise too_small(blocks, tokens, room)
        budget = max(packed.tokens * room // tokens, least(blocks))


def in_share(
    group: Sequence[Block], others: Sequence[Block], room: int, most: int, name: str, now: float
) -> list[Block]:
    """A group may have what the others leave, and a third of the room in any case, up to `most`."""
    taken = sum(block.open_forms[0].tokens for block in others if block.open_forms)
    return within(group, min(max(room - taken, room // 3), most), name, now)


def rescored(blocks: Sequence[Block], score: Callable[[Block], float]) -> list[Block]:
    return [block if block.required else replace(block, score=float(score(block))) for block in blocks]


def _history(blocks: Sequence[Block]) -> set[str]:
    return {block.id for block in blocks if block.kind == HISTORY and not block.id.startswith("stray-")}
