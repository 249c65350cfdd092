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
_NEAR_A_STEP = 0.35
_JUST_ABOVE = 0.001
NEAR_MISSES = 20

_REQUEST_CHARACTERS = 8000
_FAMILIAR = 0.5


def promote(scores: Scores, signals: Signals, first_unaided: int | None, limit: int) -> None:
    """Moves these into the top places: the best tool, the one that past use overtook, and each step's best."""
    first = int(scores.argmax())
    overtaken = [] if first_unaided in (None, first) else [first_unaided]
    _among_first(scores, [first, *overtaken, *_step_leaders(scores, signals, first)], min(limit, _STEP_PLACES))
    if overtaken:
        _among_first(scores, [first, *overtaken], min(limit, _OVERTAKEN_PLACES))


def put_first(scores: Scores, position: int) -> None:
    scores[position] = scores.max() + _JUST_ABOVE


def lift_named(scores: Scores, names: Sequence[Sequence[int]]) -> bool:
    """Puts the named tools above all others. Namesakes keep their order."""
    top = scores.max()
    allowed = [found for namesakes in names if (found := [at for at in namesakes if np.isfinite(scores[at])])]
    for namesakes in allowed:
        scores[namesakes] = top + 1 + 1 / (2 + scores[namesakes].max() - scores[namesakes])
    return bool(allowed)


def _step_leaders(scores: Scores, signals: Signals, first: int) -> list[int]:
    """Each step's best tool, where one suits it. The step that the top tool already covers goes last."""
    steps = range(1, len(signals.rows))
    served = max(steps, key=lambda step: signals.rows[step, first], default=0)
    leaders = []
    for step in sorted(steps, key=lambda step: step == served):
        leader = int(np.where(np.isfinite(scores), signals.rows[step], -np.inf).argmax())
        near = signals.nearness and signals.nearness.rows[step, leader] >= _NEAR_A_STEP  # as in another language
        if near or signals.lexical[step, leader] > 0:
            leaders.append(leader)
    return leaders


def _among_first(scores: Scores, wanted: Sequence[int], places: int) -> None:
    """As many of them as there are places for. The first of them is the best already, and stays so."""
    first, *promoted = list(dict.fromkeys(wanted))[:places]
    others = [at for at in best(scores, places + 1) if at != first and at not in promoted] if promoted else []
    if len(others) > (room := places - 1 - len(promoted)):
        scores[promoted] = np.maximum(scores[promoted], scores[others[room]] + _JUST_ABOVE)
        if scores.max() > scores[first]:
            put_first(scores, first)


@dataclass(frozen=True)
class Match:
    tool: Tool
    score: float
    named: bool = False
    """The request was this tool's name, or nearly."""


@dataclass(frozen=True)
class Ranking:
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
    mended = index.spelling.mended(request)
    texts = [mended, *steps(mended)]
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
    unaided = signals.scores()
    if server is not None:
        unaided[index.servers != index.server_numbers[server]] = -np.inf
    judged = confidence(index, signals, unaided)
    first_unaided = int(unaided.argmax()) if unaided.max() > 0 else None
    scores = unaided + signals.add_use(past_use)
    unlifted = scores.copy()
    repeat = past_use.lift_repeats(scores, index, request, readings[0].vector if readings else None)
    if first_unaided is not None and _asks_for(first_unaided, int(scores.argmax()), index, signals, past_use):
        put_first(scores, first_unaided)
    # Use teaches a request's particulars too, such as a city. Only a request much like a served one ends doubt.
    if repeat.likeness > _FAMILIAR and (judged != "none" or repeat.times > 1):
        judged = "good"
    elif judged == "none" and (repeat.likeness > _FAMILIAR or confidence(index, signals, scores) != "none"):
        judged = "weak"
    if judged == "good":
        past_use.lift_followers(scores, index)
    promote(scores, signals, first_unaided, limit)
    if lift_named(scores, index.spelling.named(request)):
        judged = "good"
    if not tool_vectors and server is None:  # by words alone, a tool with none in common is no match at all
        scores[(signals.lexical[0] <= 0) & (scores <= unlifted)] = -np.inf
    ranked = (at for at in best(scores, limit + NEAR_MISSES) if np.isfinite(scores[at]))
    looked_up = index.spelling.looked_up(request)
    return Ranking([Match(index.tools[at], float(scores[at]), at in looked_up) for at in ranked], method, judged)


def _asks_for(tool: int, rival: int, index: ToolIndex, signals: Signals, past_use: PastUse) -> bool:
    """Whether a word of the request names the tool, and is new to the rival: "write it" after "read it"."""
    ours, theirs = (with_synonyms(terms(index.tools[at].original)) for at in (tool, rival))
    key = index.tools[rival].server, index.tools[rival].original
    return any(not past_use.words.has(key, word) for word in (ours - theirs).intersection(signals.words))
