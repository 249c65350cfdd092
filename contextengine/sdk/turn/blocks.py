"""The kinds of block in a turn, their priorities, and the notes: plain text that is attached to a message."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from enum import IntEnum

from contextengine.core.blocks import Block, Ref
from contextengine.core.payloads import well_formed
from contextengine.models.messages.prompt import Count
from contextengine.packing.forms import abridged, counted, ladder

SYSTEM, TOOL, SUMMARY, HISTORY, MESSAGE = "system", "tool", "summary", "history", "message"
CALLER = "tool_caller"
"""`ce_call`, which only a model that gets its later tools as cards is offered."""
STRUCTURAL = (SYSTEM, TOOL, CALLER, SUMMARY, HISTORY, MESSAGE)
"""A block of any other kind is a note: text that is attached to a message."""
TASK, MEMORY, EVIDENCE, CARD, EARLIER, SOURCE = "task", "memory", "evidence", "tool_card", "earlier", "source"
NAMES = "more_tools"
IN_REPORTS = {SUMMARY: HISTORY, MESSAGE: HISTORY, EARLIER: HISTORY, CARD: "tools", NAMES: "tools"}
_BETWEEN = 2


class Priority(IntEnum):
    """A Source's own priority is added to SOURCE."""

    SENT = 110
    HISTORY = 100
    """What goes of it is decided before packing."""
    TASK = 90
    FINDER = 85
    TOOL = 80
    MEMORY = 70
    EVIDENCE = 50
    SOURCE = 40
    NAMES = 30
    EARLIER = 25
    LATEST = 20
    """The latest results have had room set aside, and take whatever else is left."""


def note(block: Block, text: str, count: Count, refs: Iterable[Ref] = ()) -> Block:
    """The block with this text as its full form, and ever shorter cuts of it."""
    texts = {"full": text, **{name: abridged(text, size) for name, size in ladder(len(text)).items()}}
    return replace(block, forms=counted(texts, lambda form: count(form) + _BETWEEN), refs=tuple(refs))


def as_notes(offered: Sequence[Block], base_priority: int, count: Count) -> list[Block]:
    """A Source's blocks, counted again: its own counts may be missing, or another tokenizer's."""
    notes = []
    for block in offered:
        texts = {form.name: well_formed(form.text) for form in block.open_forms if form.text.strip()}
        if forms := counted(texts, lambda text: count(text) + _BETWEEN):
            kind = SOURCE if block.kind in STRUCTURAL else block.kind
            notes.append(replace(block, kind=kind, forms=forms, priority=base_priority + block.priority, ruled_out=0))
    return notes
