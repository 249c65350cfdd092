"""Trims a history in steps, so that the start of the prompt stays the same for many turns, and stays cached."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from contextengine.core.blocks import Block, Pack
from contextengine.packing.packer import capped, pack

_AFTER_A_STEP = 0.7
"""The share of its room that the history has after a step. The rest is for the turns to come."""
_TOO_SPARSE = 0.35
_AS_BEFORE = "as in the last turn, so that the cached prefix holds"

Cuts = Mapping[str, int]
"""By block, how many of its forms are ruled out."""


def pack_in_steps(
    blocks: Sequence[Block],
    budget: int,
    now: float,
    *,
    history: Collection[str],
    latest: Collection[str],
    before: Cuts | None,
) -> Pack:
    """`history` names the blocks that may be trimmed, and `latest` those of them that never make way for later turns.

    The last turn's cuts stand for as long as everything fits with them. With no last turn, the budget is used in full.
    """
    if before:
        repeated = [
            _cut(block, before[block.id]) if block.id in history and block.id in before else block for block in blocks
        ]
        packed = pack(repeated, budget, now)
        used = _tokens(packed, history)
        if not _trims(packed, history) and used >= _TOO_SPARSE * (used + budget - packed.tokens):
            return packed
    packed = pack(blocks, budget, now)
    if not _trims(packed, history):
        return packed
    older = [d for d in packed.decisions if d.block.id in history and d.block.id not in latest]
    why = {d.block.id: d.reason for d in older}
    if before is not None:
        room = int(_AFTER_A_STEP * (_tokens(packed, history) + budget - packed.tokens)) - _tokens(packed, latest)
        older = list(
            pack([capped(d, d.reason) for d in older], max(min(room, sum(d.tokens for d in older)), 0), now).decisions
        )
        why = dict.fromkeys(why, "the history was trimmed by a step, which leaves room for the next turns")
    cut = {decision.block.id: capped(decision, why[decision.block.id]) for decision in older}
    return _without_gaps([cut.get(block.id, block) for block in blocks], budget, now, history)


def cuts_of(packed: Pack, history: Collection[str]) -> dict[str, int]:
    cuts = {d.block.id: capped(d, "").ruled_out for d in packed.decisions if d.block.id in history}
    return {id: number for id, number in cuts.items() if number}


def _without_gaps(blocks: list[Block], budget: int, now: float, history: Collection[str]) -> Pack:
    """A conversation with a hole in it misleads, so whatever is older than a dropped message goes too."""
    while True:
        packed = pack(blocks, budget, now)
        places = [at for at, block in enumerate(blocks) if block.id in history and not block.required]
        last = max((at for at in places if not packed.decisions[at].form), default=-1)
        stranded = [at for at in places if at < last and packed.decisions[at].form]
        if not stranded:
            return packed
        blocks[last] = capped(packed.decisions[last], packed.decisions[last].reason)
        for at in stranded:
            blocks[at] = replace(
                blocks[at], ruled_out=len(blocks[at].forms), why="older than a message that was dropped"
            )


def _cut(block: Block, forms: int) -> Block:
    most = len(block.forms) - block.required
    return replace(block, ruled_out=min(forms, most), why=_AS_BEFORE) if most else block


def _tokens(packed: Pack, ids: Collection[str]) -> int:
    return sum(decision.tokens for decision in packed.decisions if decision.block.id in ids)


def _trims(packed: Pack, history: Collection[str]) -> bool:
    return any(capped(d, "") is not d.block for d in packed.decisions if d.block.id in history)
