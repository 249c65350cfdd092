"""The text of a summary: the model's if there is one, or else the records' own most telling lines."""

import asyncio
import math
import re
from collections import Counter
from collections.abc import Sequence

from contextengine.core.blocks import Block, Form
from contextengine.core.payloads import storable
from contextengine.core.records import Record, includes
from contextengine.core.redaction import redact
from contextengine.core.scope import Scope
from contextengine.memory.model import MemoryModel
from contextengine.memory.recall.rendering import label
from contextengine.memory.versions import Versions
from contextengine.packing.forms import clip
from contextengine.packing.packer import pack
from contextengine.search.analyser import terms
from contextengine.search.excerpts import sentences
from contextengine.store.records.queries import Records

_TASK = (
    "Rewrite the earlier summary so that it also covers the new records, in at most 300 words. Keep names, figures, "
    "dates, decisions and whatever is still open. Add nothing that they do not say. Answer with the summary alone."
)
_CHARACTERS = 2400
_LINE_CHARACTERS = 240
_MATERIAL_CHARACTERS = 120_000
_MOST_OUTDATED = 500
_DATED = re.compile(r"\d{4}-\d\d-\d\d ")


async def summarise(model: MemoryModel, scope: Scope, previous: str, records: Sequence[Record]) -> str:
    def lines(size: int) -> list[str]:
        return [_line(record, size) for record in records]

    if model.name:
        new = await asyncio.to_thread(lambda: _extract(lines(2 * _LINE_CHARACTERS), _MATERIAL_CHARACTERS))
        material = f"Earlier summary:\n{previous or 'None.'}\n\nNew records:\n{new}"
        if written := storable(await model.text("memory_summary", scope, _TASK, material, 800) or ""):
            return redact(written)
    return await asyncio.to_thread(lambda: _extract([*previous.splitlines(), *lines(_LINE_CHARACTERS)], _CHARACTERS))


async def without_superseded(records: Records, summary: Record, versions: Versions, *, to_store: bool = False) -> str:
    """The summary's text, less the lines and sentences that state what has since been superseded.

    For a text `to_store`, only a record that all the summary's readers can read supersedes.
    """
    outdated = [id for some in versions.outdated() for id in some][-_MOST_OUTDATED:]
    old = [record for record in await records.get(outdated) if record.entity == summary.entity]
    old = [record for record in old if record.kind != "summary" and record.written <= summary.written]
    latest = await records.get([versions.latest(record.id) for record in old])
    known = {r.id for r in latest if not to_store or includes(r.visibility, summary.visibility)}
    old = [record for record in old if versions.latest(record.id) in known]
    lines, current = {_line(record, _LINE_CHARACTERS) for record in old}, {record.text for record in latest}
    # A model's summary has its own words, so there the value itself is looked for.
    values = [
        re.escape(record.text.rstrip(".")) for record in old if len(record.text) > 2 and record.text not in current
    ]
    stated = re.compile(rf"(?<!\w)(?:{'|'.join(values) or '(?!)'})(?!\w)", re.IGNORECASE)

    def kept(line: str) -> str:
        if _DATED.match(line):
            return "" if line in lines else line
        return " ".join(sentence for sentence in sentences(line) if not stated.search(sentence))

    return "\n".join(filter(None, map(kept, summary.text.splitlines()))) if old else summary.text


def _line(record: Record, size: int) -> str:
    return f"{record.time:%Y-%m-%d} {label(record)}{clip(record.text, size)}"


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
