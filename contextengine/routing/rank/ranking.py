"""Ranks the indexed tools for a request, with no language model."""

import asyncio
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field

import numpy as np

from contextengine.core.tools import Tool
from contextengine.models.embedder import Embedder, Reading
from contextengine.packing.forms import ends
from contextengine.routing.index.tool_index import ToolIndex, ToolVectors
from contextengine.routing.rank.confidence import Confidence, confidence
from contextengine.routing.rank.scoring import Nearness, Signals
from contextengine.routing.rank.wording import steps, with_synonyms
from contextengine.routing.usage.past_use import PastUse
from contextengine.search.analyser import terms
from contextengine.search.fusion import Scores, best

_STEP_PLACES = 8
_OVERTAKEN_PLACES = 5
_STEP_COSINE = 0.35
_JUST_ABOVE = 0.001
NEAR_MISSES = 20

_REQUEST_CHARACTERS = 8000
_SIMILAR_REQUEST = 0.5


def promote(scores: Scores, signals: Signals, base_leader: int | None, limit: int) -> None:
    """Moves these into the top places: the best tool, the one that past use overtook, and each step's best."""
    first = int(scores.argmax())
    overtaken = [] if base_leader in (None, first) else [base_leader]
    _move_into_top(scores, [first, *overtaken, *_step_leaders(scores, signals, first)], min(limit, _STEP_PLACES))
    if overtaken:
        _move_into_top(scores, [first, *overtaken], min(limit, _OVERTAKEN_PLACES))


def put_first(scores: Scores, position: int) -> None:
    scores[position] = scores.max() + _JUST_ABOVE


def lift_named(scores: Scores, names: Sequence[Sequence[int]]) -> bool:
    """Puts the named tools above all others. Namesakes keep their order."""
    top = scores.max()
    allowed = [[at for at in namesakes if np.isfinite(scores[at])] for namesakes in names]
    for namesakes in filter(None, allowed):
        scores[namesakes] = top + 1 + 1 / (2 + scores[namesakes].max() - scores[namesakes])
    return any(allowed)


def _step_leaders(scores: Scores, signals: Signals, first: int) -> list[int]:
    """Each step's best tool, where one suits it. The step that the top tool already covers goes last."""
    steps = range(1, len(signals.rows))
    served = max(steps, key=lambda step: signals.rows[step, first], default=0)
    leaders = []
    for step in sorted(steps, key=lambda step: step == served):
        leader = int(np.where(np.isfinite(scores), signals.rows[step], -np.inf).argmax())
        # A step in another language shares no word with its tool, but is near it in meaning.
        near = signals.nearness and signals.nearness.rows[step, leader] >= _STEP_COSINE
        if near or signals.lexical[step, leader] > 0:
            leaders.append(leader)
    return leaders


def _move_into_top(scores: Scores, wanted: Sequence[int], places: int) -> None:
    """Raises as many of the wanted tools as fit into the top places. The first is the best, and stays so."""
    first, *promoted = list(dict.fromkeys(wanted))[:places]
    others = [at for at in best(scores, places + 1) if at != first and at not in promoted] if promoted else []
    room = places - 1 - len(promoted)
    if len(others) > room:
        scores[promoted] = np.maximum(scores[promoted], scores[others[room]] + _JUST_ABOVE)
        if scores.max() > scores[first]:
            put_first(scores, first)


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


async def rank(
    index: ToolIndex, embedder: Embedder, learned: Awaitable[PastUse], query: str, limit: int, server: str | None
) -> Ranking:
    """The best `limit` tools, and then the near misses."""
    request = ends(query, _REQUEST_CHARACTERS)
    corrected = index.spelling.corrected(request)
    texts = [corrected, *steps(corrected)]
    tool_vectors = index.tool_vectors if embedder.ready else None
    readings = await embedder.read_queries(texts) if tool_vectors else []
    past_use = await learned
    return await asyncio.to_thread(_ranked, index, tool_vectors, past_use, request, texts, readings, limit, server)


def _ranked(
    index: ToolIndex,
    tool_vectors: ToolVectors | None,
    past_use: PastUse,
    request: str,
    texts: Sequence[str],
    readings: Sequence[Reading],
    limit: int,
    server: str | None,
) -> Ranking:
    method = "hybrid" if tool_vectors else "lexical"
    if not index.tools or (server is not None and server not in index.server_numbers):
        return Ranking([], method, "none")
    signals = Signals(index, texts, Nearness(tool_vectors, readings) if tool_vectors else None)
    base_scores = signals.scores()
    if server is not None:
        base_scores[index.servers != index.server_numbers[server]] = -np.inf
    level = confidence(index, signals, base_scores)
    base_leader = int(base_scores.argmax()) if base_scores.max() > 0 else None
    scores = base_scores + signals.add_use(past_use)
    before_boosts = scores.copy()
    repeat = past_use.lift_repeats(scores, index, request, readings[0].vector if readings else None)
    if base_leader is not None and _asks_for(base_leader, int(scores.argmax()), index, signals, past_use):
        put_first(scores, base_leader)
    # Past use raises confidence. After one similar request has led to a successful call, `none` becomes `weak` and
    # `weak` becomes `good`. After two, `none` becomes `good` too. A less similar request gives `weak` at most,
    # since it may only share a detail such as a city.
    if repeat.similarity > _SIMILAR_REQUEST and (level != "none" or repeat.times > 1):
        level = "good"
    elif level == "none" and (repeat.similarity > _SIMILAR_REQUEST or confidence(index, signals, scores) != "none"):
        level = "weak"
    if level == "good":
        past_use.lift_followers(scores, index)
    promote(scores, signals, base_leader, limit)
    if lift_named(scores, index.spelling.named(request)):
        level = "good"
    if not tool_vectors and server is None:  # by words alone, a tool with none in common is no match at all
        scores[(signals.lexical[0] <= 0) & (scores <= before_boosts)] = -np.inf
    ranked = (at for at in best(scores, limit + NEAR_MISSES) if np.isfinite(scores[at]))
    looked_up = index.spelling.looked_up(request)
    return Ranking([Match(index.tools[at], float(scores[at]), at in looked_up) for at in ranked], method, level)


def _asks_for(tool: int, rival: int, index: ToolIndex, signals: Signals, past_use: PastUse) -> bool:
    """Whether the request has a word from this tool's name that is in neither the rival's name nor its past use.

    So "write it" is not routed to the tool that served "read it".
    """
    ours, theirs = (with_synonyms(terms(index.tools[at].original)) for at in (tool, rival))
    key = index.tools[rival].server, index.tools[rival].original
    return any(not past_use.words.has(key, word) for word in (ours - theirs).intersection(signals.words))
