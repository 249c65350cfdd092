"""Scores an entity's records against a query. No I/O, and no record here that the caller may not read."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from contextengine.memory.dates import periods
from contextengine.memory.recall.expansion import TIME_WORDS, Expansion
from contextengine.search.analyser import terms
from contextengine.search.bm25 import Bm25
from contextengine.search.fusion import Scores, best, fuse
from contextengine.store.records.index import RecordOutline

_DAY = 86_400
_SESSION_GAP = 3600
_RELATED = 0.2
"""The cosine below which MiniLM finds two texts unrelated."""

# In standard deviations of a row's own score, or as a share of it.
_MEANING = 0.65
_SPEAKER = 2.5
_DATE = 4.0
_SESSION = 0.7
_TO_NEIGHBOURS = {-2: 0.15, -1: 0.15, 1: 0.15, 2: 0.25}
_TO_ANSWER = 0.35
_NEW_WORDS = 0.3
_OPENING = 0.8
_TIME_WORD = 0.8
_QUESTION = -0.4

_OPENING_TURNS = 3
_WORD = re.compile(r"(\w+)(?:['’]s)?")


@dataclass(frozen=True)
class RecallQuery:
    text: str
    terms: Sequence[str]
    variants: Expansion
    linked: Expansion
    """The names that the graph leads to."""


def without_speakers(query: str, speakers: Sequence[str]) -> str:
    """The query without speakers' names, which would bring its vector near everything that they said."""
    names = {term for speaker in speakers for term in terms(speaker)}
    rest = _WORD.sub(lambda word: "" if (found := terms(word[1])) and names.issuperset(found) else word[0], query)
    return rest if terms(rest) else query


def rank(
    rows: Sequence[RecordOutline],
    occurrences: Mapping[int, list[str]],
    new_terms: Mapping[int, int],
    query: RecallQuery,
) -> list[tuple[RecordOutline, float]]:
    """The rows that have anything to do with the query, best first. They come in the order that they happened."""
    speakers = {speaker: set(terms(speaker)) for speaker in {row.speaker for row in rows} if speaker}
    named = {speaker for speaker, name in speakers.items() if name.intersection(query.terms)}
    # A speaker's name in a message mostly means that someone else is addressing them, so it is no search term.
    topic = [term for term in query.terms if not any(term in speakers[name] for name in named)] or query.terms

    found = [occurrences.get(row.seq, []) for row in rows]
    # BM25 needs only the terms that were asked for, and how many others there are.
    index = Bm25([some + [""] * (row.length - len(some)) for row, some in zip(rows, found, strict=True)], b=0.5)
    lexical = index.scores(topic) + _expanded(index, query.variants) + _expanded(index, query.linked)
    matched = (lexical > 0) | (index.scores(query.terms) > 0)
    own = fuse((1.0, lexical))
    if any(row.cosine is not None for row in rows):
        closeness, related = _similarity(rows, own)
        own = fuse((1 - _MEANING, lexical), (_MEANING, closeness))
        matched |= related

    sessions = _sessions(rows)
    asks = np.array([bool(row.asks and row.speaker) for row in rows])
    passed = _from_neighbours(np.maximum(own, 0) * matched, asks, sessions)
    spoken = np.array([row.speaker in named for row in rows])
    dated = _dated(rows, query.text)
    scores = own + passed + _SPEAKER * spoken + _DATE * dated + _QUESTION * asks
    scores += _novelty(rows, found, new_terms, sessions) + _SESSION * _whole_sessions(found, sessions, topic)
    wanted = np.flatnonzero(matched | (passed > 0) | spoken | (dated > 0.5))[::-1]  # ties go to the later
    return [(rows[wanted[place]], float(scores[wanted[place]])) for place in best(scores[wanted], len(wanted))]


def _expanded(index: Bm25, expansion: Expansion) -> Scores:
    scores = index.scores(())
    for name, weight in expansion.items():
        scores += weight * np.min([index.scores([term]) for term in name], axis=0)
    return scores


def _similarity(rows: Sequence[RecordOutline], lexical: Scores) -> tuple[Scores, NDArray[np.bool_]]:
    """How close each row is in meaning, and whether that is close enough to count as a match."""
    embedded = np.array([row.cosine is not None for row in rows])
    cosines = np.array([row.cosine or 0 for row in rows], dtype=np.float32)
    closeness = lexical.copy()  # a row with no vector yet keeps its lexical score
    closeness[embedded] = fuse((1.0, cosines[embedded]))
    return closeness, cosines >= _RELATED


def _novelty(
    rows: Sequence[RecordOutline], found: Sequence[list[str]], new_terms: Mapping[int, int], sessions: NDArray[np.int64]
) -> Scores:
    """A bonus for the messages of a conversation that bring new words, come early in it, or name a time.

    Records with no speaker get the average, so that a short fact is not ranked down.
    """
    said = np.array([row.speaker is not None for row in rows])
    scores = np.zeros(len(rows), dtype=np.float32)
    if said.any():
        turn = np.arange(len(rows)) - np.searchsorted(sessions, sessions)
        signs = _OPENING * np.exp(-turn / _OPENING_TURNS)
        signs += _TIME_WORD * np.array([not TIME_WORDS.isdisjoint(some) for some in found])
        new = np.log1p([new_terms.get(row.seq, 0) for row in rows], dtype=np.float32)
        scores[said] = signs[said] - signs[said].mean() + fuse((_NEW_WORDS, new[said]))
    return scores


def _sessions(rows: Sequence[RecordOutline]) -> NDArray[np.int64]:
    """Each row's conversation session, numbered. A record with no speaker is a session by itself."""
    continues = [
        bool(row.speaker and last.speaker) and row.entity == last.entity and row.time - last.time <= _SESSION_GAP
        for last, row in pairwise(rows)
    ]
    return np.cumsum([False, *np.logical_not(continues)], dtype=np.int64)


def _whole_sessions(found: Sequence[list[str]], sessions: NDArray[np.int64], topic: Sequence[str]) -> Scores:
    """Each row's session as one text, as a subject's words are spread over its turns."""
    texts: list[list[str]] = [[] for _ in range(sessions[-1] + 1)]
    for session, some in zip(sessions.tolist(), found, strict=True):
        texts[session] += some
    return fuse((1.0, Bm25(texts, b=0).scores(topic)))[sessions]


def _from_neighbours(scores: Scores, asks: NDArray[np.bool_], sessions: NDArray[np.int64]) -> Scores:
    """The score that each message gains from those around it. An answer gains most, from its question."""

    def moved(values: Scores, by: int) -> Scores:
        origin = np.arange(len(values)) - by
        within = origin.clip(0, len(values) - 1)
        return np.where((origin == within) & (sessions[within] == sessions), values[within], 0)

    passed = _TO_ANSWER * moved(scores * asks, 1)
    for distance, share in _TO_NEIGHBOURS.items():
        passed += share * moved(scores, distance)
    return passed


def _dated(rows: Sequence[RecordOutline], query: str) -> Scores:
    """1 within a period that the query names. It fades slowly after it, as things are told after they happen."""
    times = np.array([row.time for row in rows])
    first, last = (datetime.fromtimestamp(moment, UTC).year for moment in (times.min(), times.max()))
    nearness = np.zeros(len(rows))
    for start, end in periods(query, range(max(first, last - 20), last + 1))[:50]:
        days_off = np.maximum((start.timestamp() - times) / _DAY, (times - end.timestamp()) / (7 * _DAY))
        nearness = np.maximum(nearness, np.exp(-days_off.clip(0, 50)))
    return nearness.astype(np.float32)
