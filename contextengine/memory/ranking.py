"""Scores an entity's records against a query. No I/O, and no record here that the caller may not read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from contextengine.memory.dates import periods
from contextengine.models.embedder import Vectors
from contextengine.search.analyser import terms
from contextengine.search.bm25 import Bm25
from contextengine.search.fusion import Scores, best, fuse
from contextengine.store.record_index import Outline

VECTOR_TYPE = np.float16

_DAY = 86_400
_SITTING_GAP = 3600
_RELATED = 0.25
"""The cosine below which MiniLM finds two texts unrelated."""

W = {
    "lex": 0.5,
    "dense": 0.5,
    "graph": 0.5,
    "answer": 0.6,
    "before": 0.3,
    "after": 0.3,
    "two": 0.2,
    "sit": 0.5,
    "speaker": 2.0,
    "date": 3.0,
    "length": 0.5,
    "fb": 0.5,
    "b": 0.5,
    "asks": 0.0,
}


@dataclass(frozen=True)
class Query:
    text: str
    terms: Sequence[str]
    linked: Mapping[tuple[str, ...], float]
    """The names that the graph leads to, as terms, each with its weight."""
    vector: Vectors | None


def rank(rows: Sequence[Outline], occurrences: Mapping[int, list[str]], query: Query) -> list[tuple[Outline, float]]:
    """The rows that have anything to do with the query, best first. They come in the order that they happened."""
    speakers = {speaker: set(terms(speaker)) for speaker in {row.speaker for row in rows} if speaker}
    named = {speaker for speaker, name in speakers.items() if name.intersection(query.terms)}
    # Where a speaker's name stands in a text, it is mostly someone else who addresses them.
    topic = [term for term in query.terms if not any(term in speakers[name] for name in named)] or query.terms

    index = Bm25([_padded(occurrences.get(row.seq, []), row.length) for row in rows], b=W["b"])
    lexical = index.scores(topic)
    linked = _linked(index, query, len(rows))
    lexical += W["graph"] * linked
    matched = (lexical > 0) | (index.scores(query.terms) > 0)
    own = fuse((1.0, lexical))
    if query.vector is not None and (similarity := _similarity(rows, query.vector, own)) is not None:
        closeness, related = similarity
        own = fuse((W["lex"], lexical), (W["dense"], closeness))
        matched |= related

    sittings = _sittings(rows)
    spoken = np.array([row.speaker in named for row in rows])
    dated = _dated(rows, query.text)
    substance = fuse((1.0, np.log1p([row.length if row.speaker else 0 for row in rows], dtype=np.float32)))
    context = _from_neighbours(np.maximum(own, 0) * matched, rows, sittings)
    scores = own + context + W["speaker"] * spoken + W["date"] * dated + W["length"] * substance
    scores = scores - W["asks"] * np.array([row.asks for row in rows])
    wanted = np.flatnonzero(matched | (context > 0) | spoken | (dated > 0.5))[::-1]  # ties go to the later
    return [(rows[wanted[place]], float(scores[wanted[place]])) for place in best(scores[wanted], len(wanted))]


def _padded(found: list[str], length: int) -> list[str]:
    """BM25 needs only the terms that were asked for, and how many others there are."""
    return found + [""] * (length - len(found))


def _linked(index: Bm25, query: Query, size: int) -> Scores:
    scores = np.zeros(size, dtype=np.float32)
    for name, weight in query.linked.items():
        scores += weight * np.min([index.scores([term]) for term in name], axis=0)  # nothing unless all of it is there
    return scores


def _similarity(rows: Sequence[Outline], query: Vectors, lexical: Scores) -> tuple[Scores, NDArray[np.bool_]] | None:
    """How close each row is in meaning, and whether that is close enough to count as a match."""
    embedded = np.array([row.vector is not None for row in rows])
    if not embedded.any():
        return None
    packed = np.frombuffer(b"".join(row.vector for row in rows if row.vector), dtype=VECTOR_TYPE)
    vectors = packed.reshape(-1, len(query)).astype(np.float32)
    cosines = vectors @ query
    related = np.zeros(len(rows), dtype=bool)
    related[embedded] = cosines >= _RELATED
    top = best(fuse((1.0, cosines), (1.0, lexical[embedded])), 3)
    closeness = lexical.copy()  # a row whose vector is still to come stands on its words alone
    closeness[embedded] = fuse((1.0, cosines + W["fb"] * (vectors @ vectors[top].mean(axis=0))))
    return closeness, related


def _sittings(rows: Sequence[Outline]) -> NDArray[np.int64]:
    """Numbers the runs of talk. What nobody said, such as a fact or a plain note, is a run of its own."""
    continues = [
        bool(row.speaker and last.speaker) and row.entity == last.entity and row.time - last.time <= _SITTING_GAP
        for last, row in pairwise(rows)
    ]
    return np.cumsum([False, *np.logical_not(continues)], dtype=np.int64)


def _from_neighbours(scores: Scores, rows: Sequence[Outline], sittings: NDArray[np.int64]) -> Scores:
    """A turn often makes sense only beside the others: above all an answer, whose subject is in the question."""

    def shifted(values: Scores, by: int) -> Scores:
        origin = np.arange(len(rows)) - by
        within = origin.clip(0, len(rows) - 1)
        return np.where((origin == within) & (sittings[within] == sittings), values[within], 0)

    asks = np.array([row.asks for row in rows])
    peak = np.zeros(sittings[-1] + 1, dtype=np.float32)
    np.maximum.at(peak, sittings, scores)
    passed = shifted(scores * np.where(asks, W["answer"], W["before"]), 1) + W["after"] * shifted(scores, -1)
    passed += W["two"] * (shifted(scores, 2) + shifted(scores, -2)) + W["sit"] * peak[sittings]
    return passed.astype(np.float32)


def _dated(rows: Sequence[Outline], query: str) -> Scores:
    """1 within a period that the query names. It fades slowly after it, as things are told after they happen."""
    times = np.array([row.time for row in rows])
    first, last = (datetime.fromtimestamp(moment, UTC).year for moment in (times.min(), times.max()))
    nearness = np.zeros(len(rows))
    for start, end in periods(query, range(max(first, last - 20), last + 1))[:50]:
        days_off = np.maximum((start.timestamp() - times) / _DAY, (times - end.timestamp()) / (7 * _DAY))
        nearness = np.maximum(nearness, np.exp(-days_off.clip(0, 50)))
    return nearness.astype(np.float32)
