"""Ranks the indexed tools for a request, with no language model."""

import asyncio
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from contextengine.core.tools import Tool
from contextengine.models.embedder import Embedder, Reading
from contextengine.routing.index import Meanings, ToolIndex
from contextengine.routing.lessons import Lessons
from contextengine.routing.scoring import Evidence
from contextengine.routing.wording import SYNONYMS, ends, steps
from contextengine.search.analyser import terms
from contextengine.search.fusion import Scores, best

Fit = Literal["good", "weak", "none"]

NEAR_MISSES = 20

_REQUEST_CHARACTERS = 8000
_STEP_PLACES = 8
# Cosines between a request and its nearest tool.
_UNRELATED = 0.2
_DISTANT = 0.3
# Shares of a request's words that a tool has.
_FEW_WORDS = 0.25
_MANY_WORDS = 0.5


@dataclass(frozen=True)
class Match:
    tool: Tool
    score: float
    named: bool = False
    """The request was this tool's name."""


@dataclass(frozen=True)
class Ranking:
    matches: list[Match]
    method: str
    fit: Fit = "good"
    """Whether the best matches are likely to be right, or only the least wrong."""
    notice: str = ""
    """What the caller should know about how they were chosen."""
    intents: dict[str, list[str]] = field(default_factory=dict)
    """`memory`, `documents` or `plan`, if the request is one for those, each with its built-in tools."""


async def rank(
    index: ToolIndex, embedder: Embedder, learned: Awaitable[Lessons], query: str, limit: int, server: str | None
) -> Ranking:
    """The best `limit` tools, and then the near misses."""
    request = ends(query, _REQUEST_CHARACTERS)
    mended = index.spelling.mended(request)
    texts = [mended, *steps(mended)]
    meanings = index.meanings if embedder.ready else None
    readings = await embedder.read_queries(texts) if meanings else []
    lessons = await learned
    return await asyncio.to_thread(_ranked, index, meanings, lessons, request, texts, readings, limit, server)


def _ranked(
    index: ToolIndex,
    meanings: Meanings | None,
    lessons: Lessons,
    request: str,
    texts: Sequence[str],
    readings: Sequence[Reading],
    limit: int,
    server: str | None,
) -> Ranking:
    method = "hybrid" if meanings else "lexical"
    if not index.tools or (server is not None and server not in index.server_numbers):
        return Ranking([], method, "none")
    evidence = Evidence(index, texts)
    if meanings:
        evidence.add_meaning(meanings, readings, lessons)
    scores = evidence.scores()
    if server is not None:
        scores[index.servers != index.server_numbers[server]] = -np.inf
    unaided = scores.copy()
    _seat_every_step(scores, evidence, min(limit, _STEP_PLACES))
    familiar = lessons.lift_repeats(scores, index, request, readings[0].vector if readings else None) > 0.5
    named = _lift_named(scores, index.spelling.named(request))
    fit = "good" if named or familiar else _fit(index, evidence, scores, texts)
    if fit == "good":
        lessons.lift_followers(scores, index)
    if not meanings and server is None:  # by words alone, a tool with none in common is no match at all
        scores[(evidence.lexical[0] <= 0) & (scores <= unaided)] = -np.inf
    ranked = best(scores, limit + NEAR_MISSES)
    matches = [Match(index.tools[at], float(scores[at])) for at in ranked if np.isfinite(scores[at])]
    return Ranking(matches, method, fit)


def _seat_every_step(scores: Scores, evidence: Evidence, places: int) -> None:
    """Puts each step's best tool among the first, however many look-alikes another step has."""
    allowed = np.isfinite(scores)
    leaders = {
        leader
        for row, words in zip(evidence.rows[1:], evidence.lexical[1:], strict=True)
        if words[leader := int(np.where(allowed, row, -np.inf).argmax())] > 0
    }
    others = [at for at in best(scores, places + len(leaders)) if at not in leaders] if leaders else []
    if others:
        bar = scores[others[min(max(places - len(leaders), 1), len(others) - 1)]]
        for leader in leaders:
            scores[leader] = max(scores[leader], bar + 0.001)


def _lift_named(scores: Scores, names: Sequence[Sequence[int]]) -> bool:
    """Puts the named tools above all others. Namesakes keep their order."""
    top = scores.max()
    allowed = [found for namesakes in names if (found := [at for at in namesakes if np.isfinite(scores[at])])]
    for namesakes in allowed:
        scores[namesakes] = top + 1 + 1 / (2 + scores[namesakes].max() - scores[namesakes])
    return bool(allowed)


def _fit(index: ToolIndex, evidence: Evidence, scores: Scores, texts: Sequence[str]) -> Fit:
    """Scores are relative, so some tool always has the best. Cosines and shared words are not."""
    first = best(scores, 3)
    shared = max(_share_of_words(index, first, text) for text in texts)
    if shared >= _MANY_WORDS:
        return "good"
    if evidence.closeness is None:
        return "good" if shared > _FEW_WORDS else "weak" if evidence.lexical[0][first].any() else "none"
    closeness = evidence.closeness[np.isfinite(scores)].max()
    if closeness < _UNRELATED and not shared:
        return "none"
    return "good" if closeness >= _DISTANT else "weak"


def _share_of_words(index: ToolIndex, positions: list[int], text: str) -> float:
    """The largest share of the text's words that one of these tools has. A synonym counts half."""
    words = set(terms(text))
    found = np.zeros(len(positions))
    for word in words:
        itself, alike = (index.lexical.scores(group)[positions] > 0 for group in ([word], SYNONYMS.get(word, [])))
        found += np.maximum(itself, alike / 2)
    return float(found.max()) / max(len(words), 1)
