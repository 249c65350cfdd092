"""Notes: the blocks of plain text, such as memory and evidence, that go in front of the current message."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from contextengine.core.blocks import Block, Ref
from contextengine.core.payloads import well_formed
from contextengine.models.messages.prompt import Count
from contextengine.packing.forms import abridged, counted, ladder
from contextengine.sdk.turn.kinds import SOURCE, STRUCTURAL

_BETWEEN = 2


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
