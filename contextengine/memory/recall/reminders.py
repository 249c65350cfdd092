"""The records that a conversation is given without asking: at its start, and with a prompt.

A recall ranks, so something always comes first. Here relevance is absolute, and most prompts get nothing.
"""

import asyncio
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from contextengine.core.blocks import Block
from contextengine.core.records import TRANSCRIPT_KINDS, Record
from contextengine.core.scope import Scope
from contextengine.memory.projects import is_project, main_name
from contextengine.memory.recall.finder import RecordFinder, hits
from contextengine.memory.recall.rendering import Hit, block, label
from contextengine.memory.versions import Versions
from contextengine.packing.forms import clip, ends
from contextengine.search.analyser import terms
from contextengine.search.bm25 import idf
from contextengine.search.fusion import Scores, best
from contextengine.store.records.index import RecordOutline
from contextengine.store.records.queries import RecordStore

_LEAST_COSINE = 0.3  # with MiniLM
_LEAST_OVERLAP = 0.15
_LEAST_COVERAGE = 0.6  # of the prompt's words
_WORDS_WEIGHT = 0.3
_SHARE_OF_THE_BEST = 0.55  # beside a close match, a loose one is noise
_RECENCY_BONUS = 0.1  # for the newest record, falling to 0 for the oldest
_FEWEST_FOR_IDF = 100  # among a few records, every word would look common
_PROMPT_CHARACTERS = 600  # about as much as the embedder reads
_MOST_STANDING = 100
_MOST_RELEVANT = 12
_HOLDS_A_RESULT = re.compile(r"^Tool [^\n]{1,500}?: ", re.MULTILINE)  # as write-back words a turn


@dataclass(frozen=True)
class Reminders:
    """Finds what to remind a conversation of, among its project's records and the user's."""

    _store: RecordStore
    _finder: RecordFinder
    used: Callable[[Scope, Sequence[Record]], Awaitable[None]]
    """Notes that records were shown, which keeps them from being compacted."""

    async def standing(self, scope: Scope, home: str) -> list[Hit]:
        """The open handoffs, the pins and the current facts."""
        entities = await self._finder.entities_for(scope, "", home, "")
        found, _ = await self._finder.state(scope, entities, _MOST_STANDING, deep=False, inbox=False)
        return _trusted([hit for hit in found if hit.record.pinned or hit.record.kind in ("fact", "handoff")])

    async def bearing_on(self, prompt: str, scope: Scope, home: str) -> list[Hit]:
        """The current records that are relevant to the prompt, best first. Often there are none."""
        prompt = ends(prompt, _PROMPT_CHARACTERS)
        named = await self._finder.entities_for(scope, "", home, prompt)
        entities = [name for name in named if not is_project(main_name(name)) or main_name(name) == home]
        async with self._store.reading(scope) as records:
            if not await records.known(entities):  # spares the model's run
                return []
        wanted, probe = set(terms(prompt)), await self._finder.probe(scope, entities, prompt)
        async with self._store.reading(scope) as records:
            versions = Versions(await records.versions(entities))
            rows = await records.index.outlines(entities, deep=False, probe=probe)
            rows = [row for row in rows if row.kind not in TRANSCRIPT_KINDS and not versions.superseded(row.id)]
            if not rows:
                return []
            scores = await asyncio.to_thread(relevance, rows, await records.index.occurrences(entities, wanted), wanted)
            top = {rows[at].id: float(scores[at]) for at in best(scores, 4 * _MOST_RELEVANT) if scores[at] > 0}
            return _trusted(await hits(records, top, versions))[:_MOST_RELEVANT]


def relevance(rows: Sequence[RecordOutline], occurrences: Mapping[int, list[str]], wanted: Collection[str]) -> Scores:
    """Each row's score, or 0 if neither its meaning nor its words are close enough to the prompt."""
    held = [set(occurrences.get(row.seq, ())) for row in rows]
    size, holders = max(len(rows), _FEWEST_FOR_IDF), Counter(term for some in held for term in some)
    rarity = {term: float(idf(size, count) / idf(size, 1)) for term, count in holders.items()}
    # The cosine of the two sets of words, where a word counts for less the more records have it.
    shared = np.array([sum(rarity[term] for term in some) for some in held])
    overlap = shared / np.sqrt(np.maximum([row.length * len(wanted) for row in rows], 1))
    matched = np.array([len(some) for some in held])
    overlap *= matched >= min(2, len(wanted) / 2)  # one word may be chance, unless the prompt has hardly any other
    covers = matched >= max(2, _LEAST_COVERAGE * len(wanted))
    cosine = np.array([row.cosine or 0 for row in rows])
    relevant = (cosine >= _LEAST_COSINE) | (overlap >= _LEAST_OVERLAP) | covers
    closeness = relevant * np.where([row.cosine is None for row in rows], overlap, cosine + _WORDS_WEIGHT * overlap)
    relevant &= closeness >= _SHARE_OF_THE_BEST * closeness.max()
    recency = np.argsort(np.argsort([row.time for row in rows], kind="stable")) / len(rows)
    return np.asarray(relevant * (closeness + _RECENCY_BONUS * recency), dtype=np.float32)


def reminder_block(hit: Hit, query: Collection[str], count: Callable[[str], int]) -> Block:
    """Pins are packed first, then handoffs, then the rest."""
    priority = 2 if hit.record.pinned else int(hit.record.kind == "handoff")
    return replace(block(hit, query, count, _line), priority=priority)


def _line(hit: Hit, excerpt: str | None) -> str:
    """Briefer than a recall's line, since it was not asked for. Only a handoff has its id, for accepting it."""
    record = hit.record
    marks = [f"{record.time:%Y-%m-%d}"]
    if record.pinned:
        marks.append("pinned")
    if record.kind == "handoff":
        marks.append(record.id)
    if hit.rivals:
        marks.append("disputed")
    lines = f"- ({', '.join(marks)}) {label(record)}{excerpt or record.text}".splitlines()
    if record.kind == "handoff" and not excerpt:
        lines += [f"- {clip(item, 200)}" for item in record.details["open_items"]]
    return "\n  ".join(lines)


def _trusted(found: Sequence[Hit]) -> list[Hit]:
    """Less what may hold a tool's words, unless it is pinned: a stranger may have written those.

    Where a tool has disputed a fact, the value that it disputed is given, marked as disputed.
    """

    def is_trusted(record: Record) -> bool:
        if record.source:
            return record.pinned and record.version == 1  # a later version has only inherited its pin
        quotes = record.kind == "event" and _HOLDS_A_RESULT.search(record.text) is not None
        return record.pinned or not (record.kind == "summary" or quotes)

    chosen = ((hit, next(filter(is_trusted, hit.records), None)) for hit in found)
    return [replace(hit, record=record) for hit, record in chosen if record]
