"""The one packer."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby

from contextengine.core.blocks import Block, Decision, Form, Pack
from contextengine.core.errors import BudgetError


def pack(blocks: Sequence[Block], budget: int, now: float | None = None) -> Pack:
    """Chooses a form for each block, or drops it, so that the total stays within the budget.

    Required blocks go in first. Then, one priority at a time, blocks go in at their briefest form, best score first,
    and what is left buys fuller forms in the same order. So a block is shortened before it is dropped. A block that
    has expired by `now` is dropped, unless it is required.
    """
    chosen = {index: _briefest(block) for index, block in enumerate(blocks) if block.required}
    left = budget - sum(form.tokens for form in chosen.values())
    if left < 0:
        raise _too_small(blocks, budget - left, budget)
    reasons = {index: why for index, block in enumerate(blocks) if (why := _why_excluded(block, now))}
    candidates = (index for index in range(len(blocks)) if index not in reasons)
    ranked = sorted(candidates, key=lambda index: (-blocks[index].priority, -blocks[index].score))
    for _, group in groupby(ranked, key=lambda index: blocks[index].priority):
        peers = list(group)
        for index in peers:
            if index in chosen:
                continue
            briefest = _briefest(blocks[index])
            if briefest.tokens <= left:
                chosen[index] = briefest
                left -= briefest.tokens
            else:
                reasons[index] = f"needs {briefest.tokens:,} tokens; {left:,} were left"
        for index in (index for index in peers if index in chosen):
            forms, room = blocks[index].open_forms, left + chosen[index].tokens
            chosen[index] = next(form for form in forms if form.tokens <= room)
            left = room - chosen[index].tokens
            if chosen[index] is not forms[0]:
                reasons[index] = f"in full it needs {forms[0].tokens:,} tokens; {room:,} were left"
    decisions = (
        Decision(
            block, chosen.get(index), reasons.get(index) or block.why or ("required" if block.required else "fits")
        )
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
        tokens = count(text)
        if tokens <= budget:
            return replace(packed, budget=budget), text
        room = smaller_budget(blocks, packed, tokens, budget)


def smaller_budget(blocks: Sequence[Block], packed: Pack, rendered: int, limit: int) -> int:
    """The budget to try next, when a pack came to `rendered` tokens with its framing and went over the limit."""
    least = sum(_briefest(block).tokens for block in blocks if block.required)
    if packed.tokens <= least:
        raise _too_small(blocks, rendered, limit)
    # In proportion, because most framing goes away with the blocks that it surrounds.
    return max(packed.tokens * limit // rendered, least)


def capped(decision: Decision, why: str) -> Block:
    """The decision's block, capped at the form that it got, so that no later pack gives it more."""
    block = decision.block
    ruled_out = block.forms.index(decision.form) if decision.form else len(block.forms)
    return block if ruled_out == block.ruled_out else replace(block, ruled_out=ruled_out, why=why)


def within(blocks: Sequence[Block], budget: int, share: str, now: float | None = None) -> list[Block]:
    """Holds a group of blocks to its own share of a larger pack. What is required comes on top."""
    optional = pack([block for block in blocks if not block.required], max(budget, 0), now)
    bounded = (capped(d, _why_excluded(d.block, now) or f"{d.reason} in {share}") for d in optional.decisions)
    return [block if block.required else next(bounded) for block in blocks]


def _why_excluded(block: Block, now: float | None) -> str | None:
    if not block.open_forms:
        return block.why or "ruled out"
    expired = now is not None and block.expires is not None and block.expires <= now
    return "expired" if expired and not block.required else None


def _too_small(blocks: Sequence[Block], tokens: int, budget: int) -> BudgetError:
    required = (f"`{block.id}` ({_briefest(block).tokens:,})" for block in blocks if block.required)
    names = ", ".join(required) or "the answer's own heading"
    return BudgetError(
        f"What must be included takes {tokens:,} tokens of {budget:,}: {names}. Shorten it or raise the budget."
    )


def _briefest(block: Block) -> Form:
    return min(block.open_forms, key=lambda form: form.tokens)
