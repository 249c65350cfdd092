"""The text of a summary: the model's if there is one, or else the records' own most telling lines."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Sequence

from contextengine.core.blocks import Block, Form
from contextengine.core.payloads import storable
from contextengine.core.records import Record
from contextengine.core.redaction import redact
from contextengine.core.scope import Scope
from contextengine.memory.model import MemoryModel
from contextengine.memory.recall.rendering import label
from contextengine.packing.forms import clip
from contextengine.packing.packer import pack
from contextengine.search.analyser import terms

_TASK = (
    "Rewrite the earlier summary so that it also covers the new records, in at most 300 words. Keep names, figures, "
    "dates, decisions and whatever is still open. Add nothing that they do not say. Answer with the summary alone."
)
_CHARACTERS = 2400
_LINE_CHARACTERS = 240
_MATERIAL_CHARACTERS = 120_000


async def summarise(model: MemoryModel, scope: Scope, previous: str, records: Sequence[Record]) -> str:
    def lines(size: int) -> list[str]:
        return [f"{record.time:%Y-%m-%d} {label(record)}{clip(record.text, size)}" for record in records]

    return await summarise_lines(model, scope, previous, lines)


async def summarise_lines(model: MemoryModel, scope: Scope, previous: str, lines: Callable[[int], list[str]]) -> str:
    """`lines` gives the new material, with each line cut to a length."""
    if model.name:
        new = await asyncio.to_thread(lambda: _extract(lines(2 * _LINE_CHARACTERS), _MATERIAL_CHARACTERS))
        material = f"Earlier summary:\n{previous or 'None.'}\n\nNew records:\n{new}"
        if written := storable(await model.text("memory_summary", scope, _TASK, material, 800) or ""):
            return redact(written)
    return await asyncio.to_thread(lambda: _extract([*previous.splitlines(), *lines(_LINE_CHARACTERS)], _CHARACTERS))


def _extract(lines: Sequence[str], characters: int) -> str:
    """Prefers facts, then the lines that speak of what many do and that no better line has covered."""
    words = {line: set(terms(line)) for line in lines}
    frequency = Counter(term for found in words.values() for term in found)

    def worth(found: set[str]) -> float:
        return sum(math.log1p(frequency[term]) for term in found)

    covered: set[str] = set()
    scores = {}
    for line in sorted(words, key=lambda line: -worth(words[line])):
        scores[line] = worth(words[line] - covered)
        covered |= words[line]
    blocks = [
        Block(line, "line", (Form("full", line, len(line) + 1),), scores[line], priority=" = " in line)
        for line in words
    ]
    return "\n".join(form.text for _, form in pack(blocks, characters).chosen)
