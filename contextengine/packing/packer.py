"""The one packer."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby

from contextengine.core.blocks import Block, Decision, Form, Pack
from contextengine.core.errors import BudgetError


def pack(blocks: Sequence[Block], budget: int) -> Pack:
    """Chooses a form for each block, or drops it, so that the total stays within the budget.

    Required blocks are seated first. Then, one priority at a time, blocks are seated in their briefest form, best
    score first, and what is left buys fuller forms in the same order. So a block is shortened before it is dropped.
    """
    seats = {index: _briefest(block) for index, block in enumerate(blocks) if block.required}
    left = budget - sum(form.tokens for form in seats.values())
    if left < 0:
        raise _too_small(blocks, budget - left, budget)
    reasons: dict[int, str] = {}
    ranked = sorted(range(len(blocks)), key=lambda index: (-blocks[index].priority, -blocks[index].score))
    for _, group in groupby(ranked, key=lambda index: blocks[index].priority):
        peers = list(group)
        for index in peers:
            if index in seats:
                continue
            briefest = _briefest(blocks[index])
            if briefest.tokens <= left:
                seats[index] = briefest
                left -= briefest.tokens
            else:
                reasons[index] = f"needs {briefest.tokens:,} tokens; {left:,} were left"
        for index in (index for index in peers if index in seats):
            forms, room = blocks[index].forms, left + seats[index].tokens
            seats[index] = next(form for form in forms if form.tokens <= room)
            left = room - seats[index].tokens
            if seats[index] is not forms[0]:
                reasons[index] = f"in full it needs {forms[0].tokens:,} tokens; {room:,} were left"
    decisions = (
        Decision(block, seats.get(index), reasons.get(index, "required" if block.required else "fits"))
        for index, block in enumerate(blocks)
    )
    return Pack(budget, tuple(decisions))


def pack_text(
    blocks: Sequence[Block], budget: int, render: Callable[[Pack], str], count: Callable[[str], int]
) -> tuple[Pack, str]:
    """Packs so that the rendered text, with whatever `render` puts around the blocks, is within the budget."""
    least, room = sum(_briefest(block).tokens for block in blocks if block.required), budget
    while True:
        packed = pack(blocks, room)
        text = render(packed)
        tokens = count(text)
        if tokens <= budget:
            return replace(packed, budget=budget), text
        if packed.tokens <= least:
            raise _too_small(blocks, tokens, budget)
        # In proportion, because most of what `render` adds goes away with the blocks that it surrounds.
        room = max(packed.tokens * budget // tokens, least)


def _too_small(blocks: Sequence[Block], tokens: int, budget: int) -> BudgetError:
    required = (f"`{block.id}` ({_briefest(block).tokens:,})" for block in blocks if block.required)
    names = ", ".join(required) or "the answer's own heading"
    return BudgetError(
        f"What must be included takes {tokens:,} tokens of {budget:,}: {names}. Shorten it or raise the budget."
    )


def _briefest(block: Block) -> Form:
    return min(block.forms, key=lambda form: form.tokens)
