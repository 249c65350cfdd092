"""Ranks the indexed tools for a request, with no language model."""

import asyncio
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from contextengine.core.tools import Tool
from contextengine.models.embedder import Embedder, Reading
from contextengine.routing.fit import Fit, fit
from contextengine.routing.index import Meanings, ToolIndex
from contextengine.routing.lessons import Lessons
from contextengine.routing.scoring import Evidence, Nearness
from contextengine.routing.wording import ends, steps
from contextengine.search.fusion import Scores, best

NEAR_MISSES = 20

_REQUEST_CHARACTERS = 8000
_STEP_PLACES = 8
_OVERTAKEN_PLACES = 5
_FAMILIAR = 0.5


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
    evidence = Evidence(index, texts, Nearness(meanings, readings) if meanings else None)
    unaided = evidence.scores()
    if server is not None:
        unaided[index.servers != index.server_numbers[server]] = -np.inf
    scores = unaided + evidence.add_use(lessons)
    unlifted = scores.copy()
    judged = fit(index, evidence, scores)
    if lessons.lift_repeats(scores, index, request, readings[0].vector if readings else None) > _FAMILIAR:
        judged = "good"
    if judged == "good":
        lessons.lift_followers(scores, index)
    # However much use favours others, the tool that would have been first stays in sight.
    overtaken = {int(unaided.argmax())} - {int(scores.argmax())} if unaided.max() > 0 else set()
    _seat(scores, overtaken, min(limit, _OVERTAKEN_PLACES))
    _seat(scores, overtaken | _step_leaders(evidence, np.isfinite(scores)), min(limit, _STEP_PLACES))
    if _lift_named(scores, index.spelling.named(request)):
        judged = "good"
    if not meanings and server is None:  # by words alone, a tool with none in common is no match at all
        scores[(evidence.lexical[0] <= 0) & (scores <= unlifted)] = -np.inf
    ranked = best(scores, limit + NEAR_MISSES)
    matches = [Match(index.tools[at], float(scores[at])) for at in ranked if np.isfinite(scores[at])]
    return Ranking(matches, method, judged)


def _step_leaders(evidence: Evidence, allowed: NDArray[np.bool_]) -> set[int]:
    """Each step's best tool, which keeps a place however many look-alikes another step has."""
    return {
        leader
        for row, words in zip(evidence.rows[1:], evidence.lexical[1:], strict=True)
        if words[leader := int(np.where(allowed, row, -np.inf).argmax())] > 0
    }


def _seat(scores: Scores, leaders: set[int], places: int) -> None:
    """Puts these tools among the first `places`, but not in place of the very best."""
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
