"""Scores records against a query. It does no I/O; the store has already left out hidden records."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from contextengine.memory.dates import periods
from contextengine.memory.recall.expansion import TIME_WORDS, Expansion
from contextengine.memory.recall.notes import NoteWeights, correction_first, note_scores
from contextengine.memory.recall.searched import Mask, Searched
from contextengine.search.analyser import terms
from contextengine.search.bm25 import Integers, Postings, idf
from contextengine.search.fusion import Scores, best, fuse
from contextengine.search.vectors import Vectors

_DAY = 86_400
_SESSION_GAP = 3600
_RELATED = 0.2
"""The cosine below which MiniLM finds two texts unrelated."""
_VAGUE, _LOOSELY_RELATED = (0.28, 0.5), 0.12
"""A question whose best cosine is in this range, such as "what is left to do?", is far from all of its answers."""

_DENSE_SHARE = 0.65  # of a turn's own score, the rest being BM25
# Bonuses, in standard deviations of the rows' own scores.
_SPEAKER_BONUS = 2.5
_DATE_BONUS, _NOTE_DATE_BONUS = 4.0, 2.0
_SESSION_BONUS = 0.7
_NEW_WORDS_BONUS = 0.3
_OPENING_BONUS = 0.8
_TIME_WORD_BONUS = 0.8
_QUESTION_BONUS = -0.4
# The share of its score that a message passes to those this many places after it, and a question to its answer.
_TO_NEIGHBOURS = {-2: 0.15, -1: 0.15, 1: 0.15, 2: 0.25}
_TO_ANSWER = 0.35

_OPENING_TURNS = 3
_WORD = re.compile(r"(\w+)(?:['’]s)?")


@dataclass(frozen=True)
class RecallQuery:
    text: str
    terms: Sequence[str]
    variants: Expansion
    linked: Expansion
    """The names that the graph leads to."""
    vector: Vectors | None
    about_the_past: bool


def without_speakers(query: str, speakers: Sequence[str]) -> str:
    """The query without speakers' names, which would bring its vector near everything that they said."""
    names = {term for speaker in speakers for term in terms(speaker)}
    rest = _WORD.sub(lambda word: "" if (found := terms(word[1])) and names.issuperset(found) else word[0], query)
    return rest if terms(rest) else query


def rank(rows: Searched, query: RecallQuery, limit: int, weights: NoteWeights) -> list[tuple[int, float]]:
    """The best of the rows that have anything to do with the query, with their scores."""
    if not rows.size:
        return []
    named = [speaker for speaker in rows.speakers if not set(terms(speaker)).isdisjoint(query.terms)]
    # A speaker's name in a message mostly means that someone else is addressing them, so it is no search term.
    topic = [term for term in query.terms if not any(term in terms(name) for name in named)] or query.terms

    postings = rows.postings(topic)
    lexical = postings.scores(rows["length"], np.ones(len(topic), np.float32), b=0.5)
    lexical += _expanded(rows, query.variants) + _expanded(rows, query.linked)
    by_words = lexical > 0
    by_words[rows.postings([term for term in query.terms if term not in topic]).documents] = True
    cosines = rows.cosines(query.vector) if query.vector is not None and rows["embedded"].any() else None
    matched = by_words
    if cosines is not None:
        is_vague = _VAGUE[0] <= cosines.max() < _VAGUE[1]
        matched = by_words | (cosines >= _RELATED) | (is_vague & rows["is_note"] & (cosines >= _LOOSELY_RELATED))

    dated, until = _dated(rows["time"], query.text)
    whole_query = float(idf(rows.size, np.bincount(postings.terms, minlength=len(topic)).clip(min=1)).sum())
    scores, closest = note_scores(
        rows, lexical / max(whole_query, 1e-6), cosines, matched, query.about_the_past, weights
    )
    if rows.speakers:
        said, spoken = rows["speaker"] > 0, rows.spoken_by(named)
        of_turns, passed = _turn_scores(rows, lexical, cosines, matched, postings, len(topic))
        scores = np.where(said, of_turns + _SPEAKER_BONUS * spoken, scores)
        matched = matched | (passed > 0) | spoken
    # For a note, the date it was written says less than for a turn: what it states may have held long after.
    scores += np.where(rows["is_note"], _NOTE_DATE_BONUS, _DATE_BONUS) * dated
    wanted = np.flatnonzero(matched | (dated > 0.5))[::-1]  # ties go to the later
    top = {int(row): float(scores[row]) for row in wanted[best(scores[wanted], limit)]}
    if until is not None or not query.about_the_past:
        top = correction_first(rows, top, closest, cosines, query.terms, until, weights)
    return sorted(top.items(), key=lambda pair: -pair[1])[:limit]


def _expanded(rows: Searched, expansion: Expansion) -> Scores:
    """A name counts for the least of its terms' scores."""
    scores = np.zeros(rows.size, np.float32)
    names = sorted({term for name in expansion for term in name})
    if names:
        postings = rows.postings(names)
        weights = postings.weights(rows["length"], b=0.5)
        starts = np.searchsorted(postings.terms, np.arange(len(names) + 1))
        part = {term: slice(starts[number], starts[number + 1]) for number, term in enumerate(names)}
        for name, weight in expansion.items():
            found, least = postings.documents[part[name[0]]], weights[part[name[0]]]
            for term in name[1:]:
                found, ours, theirs = np.intersect1d(found, postings.documents[part[term]], True, True)
                least = np.minimum(least[ours], weights[part[term]][theirs])
            scores[found] += weight * least
    return scores


def _turn_scores(
    rows: Searched, lexical: Scores, cosines: Scores | None, matched: Mask, topic: Postings, terms_sought: int
) -> tuple[Scores, Scores]:
    """Each row's score as a turn of a conversation, and the part of that which its neighbours gave it."""
    own = fuse((1.0, lexical))
    if cosines is not None:
        closeness, embedded = own.copy(), rows["embedded"]  # a row with no vector yet keeps its lexical score
        closeness[embedded] = fuse((1.0, cosines[embedded]))
        own = fuse((1 - _DENSE_SHARE, lexical), (_DENSE_SHARE, closeness))
    said = rows["speaker"] > 0
    continues = said[1:] & said[:-1] & (np.diff(rows.entities) == 0) & (np.diff(rows["time"]) <= _SESSION_GAP)
    sessions = np.concatenate(([0], np.cumsum(~continues)))  # a record with no speaker is one by itself
    asks = rows["asks"] & said
    passed = _from_neighbours(np.maximum(own, 0) * matched, asks, sessions)
    # A topic is spread over several messages, so each also gets its whole session's score.
    whole = topic.grouped(sessions).scores(np.ones(sessions[-1] + 1, np.int64), np.ones(terms_sought, np.float32), b=0)
    bonus = _QUESTION_BONUS * asks + _novelty(rows, said, sessions) + _SESSION_BONUS * fuse((1.0, whole))[sessions]
    return own + passed + bonus, passed


def _novelty(rows: Searched, said: Mask, sessions: Integers) -> Scores:
    """A bonus for the messages of a conversation that bring new words, come early in it, or name a time."""
    turn = np.arange(rows.size) - np.flatnonzero(np.diff(sessions, prepend=-1))[sessions]
    signs = _OPENING_BONUS * np.exp(-turn / _OPENING_TURNS)
    signs[rows.postings(sorted(TIME_WORDS)).documents] += _TIME_WORD_BONUS
    scores, new = np.zeros(rows.size, dtype=np.float32), np.log1p(rows["new_terms"], dtype=np.float32)
    scores[said] = signs[said] - signs[said].mean() + fuse((_NEW_WORDS_BONUS, new[said]))
    return scores


def _from_neighbours(scores: Scores, asks: Mask, sessions: Integers) -> Scores:
    """The score that each message gains from those around it. An answer gains most, from its question."""
    passed = np.zeros(len(scores), np.float32)
    for by, share in _TO_NEIGHBOURS.items():
        givers, takers = (slice(None, -by), slice(by, None)) if by > 0 else (slice(-by, None), slice(None, by))
        given = scores[givers] * (share + _TO_ANSWER * asks[givers] if by == 1 else share)
        passed[takers] += given * (sessions[givers] == sessions[takers])
    return passed


def _dated(times: Scores, query: str) -> tuple[Scores, float | None]:
    """1 within a period that the query names, and the end of the last such.

    It fades slowly after a period, as things are told after they happen.
    """
    first, last = (datetime.fromtimestamp(moment, UTC).year for moment in (times.min(), times.max()))
    nearness = np.zeros(len(times), np.float32)
    named = periods(query, range(max(first, last - 20), last + 1))[:50]
    for start, end in named:
        near = np.flatnonzero((times > start.timestamp() - 10 * _DAY) & (times < end.timestamp() + 70 * _DAY))
        days_off = np.maximum((start.timestamp() - times[near]) / _DAY, (times[near] - end.timestamp()) / (7 * _DAY))
        nearness[near] = np.maximum(nearness[near], np.exp(-days_off.clip(min=0)))
    begun = [end.timestamp() for start, end in named if start <= datetime.now(UTC)]
    return nearness, max(begun, default=None)
