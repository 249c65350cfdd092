"""The records that a conversation is given without asking: at its start, and with a prompt.

A recall ranks, so something always comes first. Here relevance is absolute, and most prompts get nothing.
"""

import re
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from contextengine.core.blocks import Block
from contextengine.core.records import Record
from contextengine.core.scope import Scope
from contextengine.memory.projects import is_project, main_name
from contextengine.memory.recall.entity_index import EntityIndex
from contextengine.memory.recall.finder import RecordFinder, Tiers, current_records
from contextengine.memory.recall.index_cache import Histories
from contextengine.memory.recall.notes import NOTE_WEIGHTS, correction_first, word_overlap
from contextengine.memory.recall.rendering import Hit, block, label
from contextengine.memory.recall.searched import Searched
from contextengine.packing.forms import clip, ends
from contextengine.search.analyser import terms
from contextengine.search.fusion import best
from contextengine.search.relevance import Bar, near_the_best
from contextengine.search.vectors import Vectors

_BY_MEANING = Bar({"cosine": 1}, (0.3,))  # with MiniLM
_BY_WORDS = Bar({"overlap": 1}, (0.15,))
_LEAST_COVERAGE = 0.6  # of the prompt's words
_WORDS_WEIGHT = 0.3
_RECENCY_BONUS = 0.1  # for the newest record, falling to 0 for the oldest
_PROMPT_CHARACTERS = 600  # about as much as the embedder reads
_MOST_STANDING = 100
_MOST_RELEVANT = 12
_HOLDS_A_RESULT = re.compile(r"^Tool [^\n]{1,500}?: ", re.MULTILINE)  # as write-back words a turn


@dataclass(frozen=True)
class Reminders:
    """Finds what to remind a conversation of, among its project's records and the user's."""

    _finder: RecordFinder
    used: Callable[[Scope, Sequence[Record]], Awaitable[None]]
    """Notes that records were shown."""

    async def standing(self, scope: Scope, home: str) -> list[Hit]:
        """The open handoffs, the pins and the current facts."""
        entities = await self._finder.entities_for(scope, "", home)
        found, _ = await self._finder.state(scope, entities, _MOST_STANDING, deep=False, inbox=False)
        return _trusted([hit for hit in found if hit.record.pinned or hit.record.kind in ("fact", "handoff")])

    async def bearing_on(self, prompt: str, scope: Scope, home: str) -> list[Hit]:
        """The current records that are relevant to the prompt, best first. Often there are none."""
        prompt = ends(prompt, _PROMPT_CHARACTERS)
        indexes = await self._finder.indexes_for(scope, "", home, prompt)

        def score(found: Sequence[EntityIndex], histories: Histories, vector: Vectors | None) -> dict[str, float]:
            own = [
                index for index in found if not is_project(main_name(index.entity)) or main_name(index.entity) == home
            ]
            rows = Tiers(messages=()).of(own, histories)
            found_rows = _relevant(rows, sorted(set(terms(prompt))), vector) if rows.size else ()
            return current_records(rows, found_rows, histories)

        return _trusted(await self._finder.scored(scope, indexes, prompt, score))[:_MOST_RELEVANT]


def _relevant(rows: Searched, wanted: Sequence[str], vector: Vectors | None) -> list[tuple[int, float]]:
    """The rows whose meaning or words are close enough to the prompt, best first, with a correction before its note."""
    overlap, matched = word_overlap(rows, wanted)
    overlap *= matched >= min(2, len(wanted) / 2)  # one word may be chance, unless the prompt has hardly any other
    covers = matched >= max(2, _LEAST_COVERAGE * len(wanted))
    cosine = np.zeros(rows.size, np.float32) if vector is None else rows.cosines(vector)
    measures = {"cosine": cosine, "overlap": overlap}
    relevant = _BY_MEANING.is_reached(measures) | _BY_WORDS.is_reached(measures) | covers
    closeness = relevant * np.where(cosine == 0, overlap, cosine + _WORDS_WEIGHT * overlap)
    relevant &= near_the_best(closeness)
    recency = np.argsort(np.argsort(rows["time"], kind="stable")) / rows.size
    scores = np.asarray(relevant * (closeness + _RECENCY_BONUS * recency), dtype=np.float32)
    top = {row: float(scores[row]) for row in best(scores, 4 * _MOST_RELEVANT) if scores[row] > 0}
    top = correction_first(
        rows, top, int(closeness.argmax()), None if vector is None else cosine, wanted, None, NOTE_WEIGHTS
    )
    return sorted(top.items(), key=lambda pair: -pair[1])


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
