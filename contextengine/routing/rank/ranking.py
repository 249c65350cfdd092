"""Ranks the indexed tools for a request, with no language model."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from contextengine.core.tools import BUILTIN_SERVER, Tool
from contextengine.models.embedder import Embedder
from contextengine.packing.forms import ends
from contextengine.routing.index.tool_index import ToolIndex
from contextengine.routing.rank.confidence import Confidence, confidence
from contextengine.routing.rank.features import WEIGHTS, features
from contextengine.routing.rank.ordering import Reserved, ordered
from contextengine.routing.rank.signals import Signals, Similarities
from contextengine.routing.rank.wording import steps, with_synonyms
from contextengine.routing.usage.past_use import PastUse, Repeat
from contextengine.search.analyser import terms
from contextengine.search.fusion import best, weighted_sum

NEAR_MISSES = 20
STEP_PLACES = 12

_RUNNERS_UP = 60
_REQUEST_CHARACTERS = 8000
_SIMILAR_REQUEST = 0.5
_OVERTAKEN_PLACES = 5
_LEADERS = 3
_STEP_COSINES = (0.35, 0.5)  # in a short request, and in a long one
_CLOSE_BEHIND, _FAR_BEHIND = 1.5, 7.0  # scores are log-odds, so the second is a thousand times less likely


@dataclass(frozen=True)
class Match:
    """A ranked tool."""

    tool: Tool
    score: float
    named: bool = False
    """The request was this tool's name, or nearly."""


@dataclass(frozen=True)
class Ranking:
    """The tools for a request, best first, and how they were chosen."""

    matches: list[Match]
    method: str
    confidence: Confidence = "good"
    """Whether the best matches are likely to be right, or only the least wrong."""
    notice: str = ""
    """What the caller should know about how they were chosen."""
    intents: dict[str, list[str]] = field(default_factory=dict)
    """`memory`, `documents` or `plan`, if the request is one for those, each with its built-in tools."""
    more: list[Match] = field(default_factory=list)
    """The next best, which are worth naming."""


def worth_naming(ranking: Ranking, catalog_size: int) -> list[Match]:
    """The tools in a local ranking that have a chance of being needed.

    In a small catalog no tool is far behind. So one that is not close must also be in the catalog's best quarter, or on
    the server of one of the best tools.
    """
    servers = {match.tool.server for match in ranking.matches[:_LEADERS]} - {BUILTIN_SERVER}
    likely = []
    for place, match in enumerate(ranking.matches):
        stands_out = place < catalog_size / 4 or match.tool.server in servers
        if ranking.matches[0].score - match.score < (_FAR_BEHIND if stands_out else _CLOSE_BEHIND):
            likely.append(match)
    return sorted([*likely, *ranking.more], key=lambda match: -match.score)


async def rank(
    index: ToolIndex, embedder: Embedder, learned: Awaitable[PastUse], query: str, limit: int, server: str | None
) -> Ranking:
    """The best `limit` tools, and then the near misses."""
    request = ends(query, _REQUEST_CHARACTERS)
    signals = await signals_for(index, embedder, request)
    return await asyncio.to_thread(_ranked, index, signals, await learned, request, limit, server)


async def signals_for(index: ToolIndex, embedder: Embedder, request: str) -> Signals:
    """Embeds the request and its steps, and compares them with every tool."""
    corrected = index.spelling.corrected(request)
    texts = [corrected, *steps(corrected)]
    tool_vectors = index.tool_vectors if embedder.ready else None
    queries = await embedder.embed_with_words(texts) if tool_vectors else []
    return await asyncio.to_thread(
        lambda: Signals(index, texts, Similarities(tool_vectors, queries) if tool_vectors else None)
    )


def _ranked(
    index: ToolIndex, signals: Signals, past_use: PastUse, request: str, limit: int, server: str | None
) -> Ranking:
    similarities = signals.similarities
    method = "hybrid" if similarities else "lexical"
    if not index.tools or (server is not None and server not in index.server_numbers):
        return Ranking([], method, "none")
    found = features(index, signals)
    allowed = np.full(len(index.tools), True) if server is None else index.servers == index.server_numbers[server]
    base = np.where(allowed, weighted_sum(found, WEIGHTS), -np.inf)
    level = confidence(index, signals, base)
    if level == "none" and similarities and similarities.rows[1:, allowed].max(initial=0) >= _STEP_COSINES[1]:
        level = "weak"  # one clear step, after a long paste
    leader = int(base.argmax()) if similarities or signals.lexical[0][allowed].any() else None

    learned = base + signals.add_use(past_use)
    repeats, repeat = past_use.repeats(learned, index, request, similarities.request if similarities else None)
    scores = learned + repeats
    level = _raised_by_use(level, repeat, lambda: confidence(index, signals, scores))
    if level == "good":
        scores = scores + past_use.companions(scores, index)

    named = list(dict.fromkeys(at for namesakes in index.spelling.named(request) for at in namesakes if allowed[at]))
    siblings: list[Match] = []
    if not similarities and server is None:  # by words alone, a tool with none in common is no match at all
        is_match = (signals.lexical[0] > 0) | (scores > learned) | (found["prerequisite"] > 0)
        is_match[named] = True
        # But it is worth naming if it is on the best tool's server.
        top = int(scores.argmax())
        is_sibling = ~is_match & (index.servers == index.servers[top]) & (index.tools[top].server != BUILTIN_SERVER)
        unmatched = best(np.where(is_sibling, scores, -np.inf), _RUNNERS_UP)
        siblings = [Match(index.tools[at], float(scores[at])) for at in unmatched if is_sibling[at]]
        scores = np.where(is_match, scores, -np.inf)
    candidates = [at for at in best(scores, limit + _RUNNERS_UP) if np.isfinite(scores[at])]
    named = sorted(named, key=lambda at: -scores[at])[: limit + _RUNNERS_UP]
    reserved = [Reserved(named, len(named))]
    if candidates:
        reserved += _reserved(candidates[0], leader, index, signals, past_use, allowed, limit)
    order = [at for at in ordered(candidates, reserved) if np.isfinite(scores[at])]
    # A tool with a reserved place gets the score of the best one behind it, so that scores fall with the places.
    falling = np.maximum.accumulate(scores[order][::-1])[::-1]
    looked_up = index.spelling.looked_up(request)
    matches = [Match(index.tools[at], float(score), at in looked_up) for at, score in zip(order, falling, strict=True)]
    return Ranking(matches, method, "good" if named else level, more=siblings)


def _raised_by_use(level: Confidence, repeat: Repeat, with_use: Callable[[], Confidence]) -> Confidence:
    """Past use raises confidence.

    After one similar request has led to a successful call, `none` becomes `weak` and `weak` becomes `good`. After two,
    `none` becomes `good` too. A less similar request gives `weak` at most, since it may only share a detail.
    """
    is_similar = repeat.similarity > _SIMILAR_REQUEST
    if is_similar and (level != "none" or repeat.times > 1):
        return "good"
    return "weak" if level == "none" and (is_similar or with_use() != "none") else level


def _reserved(
    first: int,
    leader: int | None,
    index: ToolIndex,
    signals: Signals,
    past_use: PastUse,
    allowed: NDArray[np.bool_],
    limit: int,
) -> list[Reserved[int]]:
    """Places for the best tool, for the `leader` that would be the best without past use, and for each step's best."""
    reserved = [Reserved([first], 1)]
    if leader is not None and leader != first:
        if _asks_for(leader, first, index, signals, past_use):
            reserved.insert(0, Reserved([leader], 1))
        reserved.append(Reserved([leader, first], min(limit, _OVERTAKEN_PLACES)))
    return [*reserved, Reserved(_step_leaders(signals, first, allowed), min(limit, STEP_PLACES))]


def _step_leaders(signals: Signals, first: int, allowed: NDArray[np.bool_]) -> list[int]:
    """Each step's best tool, where one suits it. The step that the top tool already covers goes last."""
    numbers = range(1, len(signals.rows))
    served = max(numbers, key=lambda step: signals.rows[step, first], default=0)
    is_short = signals.length < 0.5  # many clauses of a long request are only background
    least = _STEP_COSINES[0 if is_short else 1]
    leaders = []
    for step in sorted(numbers, key=lambda step: step == served):
        leader = int(np.where(allowed, signals.rows[step], -np.inf).argmax())
        # A step in another language shares no word with its tool, but is near it in meaning.
        near = signals.similarities and signals.similarities.rows[step, leader] >= least
        if near or (is_short and signals.lexical[step, leader] > 0):
            leaders.append(leader)
    return leaders


def _asks_for(tool: int, rival: int, index: ToolIndex, signals: Signals, past_use: PastUse) -> bool:
    """Whether the request has a word from this tool's name that is in neither the rival's name nor its past use.

    So "write it" is not routed to the tool that served "read it".
    """
    ours, theirs = (with_synonyms(terms(index.tools[at].original)) for at in (tool, rival))
    key = index.tools[rival].server, index.tools[rival].original
    return any(not past_use.words.has(key, word) for word in (ours - theirs).intersection(signals.words))
