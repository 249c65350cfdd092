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
        names = ", ".join(f"`{blocks[index].id}` ({form.tokens:,})" for index, form in seats.items())
        raise BudgetError(
            f"What must be included takes {budget - left:,} tokens of {budget:,}: {names}. "
            "Shorten it or raise the budget."
        )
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
    room = budget
    while True:
        packed = pack(blocks, room)
        text = render(packed)
        excess = count(text) - budget
        if excess <= 0:
            return replace(packed, budget=budget), text
        if packed.tokens == 0:
            raise BudgetError(f"Even an empty answer takes {budget + excess:,} tokens of {budget:,}. Raise the budget.")
        room = max(packed.tokens - excess, 0)


def _briefest(block: Block) -> Form:
    return min(block.forms, key=lambda form: form.tokens)
