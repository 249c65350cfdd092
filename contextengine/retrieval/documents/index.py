"""The searchable form of the corpora that a caller may see. Hidden ones do not even count in its statistics."""

import asyncio
import sys
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from contextengine.search.bm25 import Bm25
from contextengine.search.fusion import Scores, best, fuse
from contextengine.search.vectors import Vectors, cosines, unpacked
from contextengine.store.database import Database
from contextengine.store.documents.passages import PassageEntry, PassageIndex

_RELATED = 0.25
"""The cosine below which MiniLM finds two texts unrelated."""
_FEEDBACK_PASSAGES = 3
_EXPANSION_TERMS = 10
_FEEDBACK_WEIGHT = 0.5
_INDEXES_KEPT = 4


@dataclass(frozen=True)
class PassageVectors:
    positions: NDArray[np.int64]
    vectors: Vectors


class PassageTerms:
    """The in-memory index of some corpora's passages."""

    def __init__(self, rows: Sequence[tuple[int, str, str, str, str]]) -> None:
        self.entries = [PassageEntry(seq, *map(sys.intern, names)) for seq, *names, _ in rows]
        self.terms = [tuple(map(sys.intern, row[-1].split())) for row in rows]
        self.words = Bm25(self.terms)
        self.length = sum(map(len, self.terms))
        ids = np.array([entry.corpus for entry in self.entries])
        self.members = {id: np.flatnonzero(ids == id) for id in {entry.corpus for entry in self.entries}}

    @cached_property
    def _vocabulary(self) -> list[str]:
        return sorted(self.words)

    def starting_with(self, start: str) -> list[str]:
        first, end = (bisect_left(self._vocabulary, bound) for bound in (start, start + chr(sys.maxunicode)))
        return self._vocabulary[first:end]

    def with_phrase(self, phrase: Sequence[str]) -> NDArray[np.bool_]:
        """The passages that have these terms, each next to the one before."""
        found = np.full(len(self.terms), bool(phrase))
        for term in set(phrase):
            found &= self.words.scores([term]) > 0
        if pairs := set(pairwise(phrase)):
            for position in np.flatnonzero(found):
                found[position] = pairs.issubset(pairwise(self.terms[position]))
        return found

    def vectors_from(self, stored: Sequence[tuple[int, bytes]]) -> PassageVectors | None:
        places = {entry.seq: position for position, entry in enumerate(self.entries)}
        known = [(places[seq], vector) for seq, vector in stored if seq in places]
        if not known:
            return None
        return PassageVectors(np.array([place for place, _ in known]), unpacked([vector for _, vector in known]))

    def relevance(self, words: Sequence[str], vector: Vectors | None, embedded: PassageVectors | None) -> Scores:
        """1 for the best passage, and 0 for those that have nothing to do with the query.

        It uses pseudo-relevance feedback: the query is run again with the terms and vectors of its best passages added.
        """
        lexical = self.words.scores(words)
        similarity = None if vector is None or embedded is None else self._similarity(vector, embedded, lexical)
        matched = lexical > 0 if similarity is None else (lexical > 0) | (similarity >= _RELATED)
        if not matched.any():
            return lexical
        first = _fused(lexical, similarity, matched)
        top = best(first, _FEEDBACK_PASSAGES)
        weights = first[top] ** 2 / (first[top] ** 2).sum()  # a clear winner is not outvoted
        lexical = lexical / np.float32(max(len(set(words)), 1)) + self._expansion_scores(top, weights)
        if vector is not None and embedded is not None:
            shares = np.zeros(len(first), dtype=np.float32)
            shares[top] = weights
            moved = vector + _FEEDBACK_WEIGHT * (shares[embedded.positions] @ embedded.vectors)
            similarity = self._similarity(moved, embedded, lexical)
        return _fused(lexical, similarity, matched)

    def _expansion_scores(self, top: Sequence[int], weights: Scores) -> Scores:
        likely: dict[str, float] = {}
        for position, weight in zip(top, weights, strict=True):
            for term, times in Counter(self.terms[position]).items():
                likely[term] = likely.get(term, 0) + float(weight) * times / len(self.terms[position])
        chosen = sorted(likely, key=lambda term: -likely[term])[:_EXPANSION_TERMS]
        scores, total = np.zeros(len(self.terms), dtype=np.float32), sum(likely[term] for term in chosen) or 1
        for term in chosen:
            scores += likely[term] / total * self.words.scores([term])
        return scores

    def _similarity(self, vector: Vectors, embedded: PassageVectors, lexical: Scores) -> Scores:
        """Each passage's cosine with the query. One that has no vector yet gets its lexical score, scaled to match."""
        known = cosines(vector, embedded.vectors)
        similarity = lexical * np.float32(max(known.max(), _RELATED) / (lexical.max() or 1))
        similarity[embedded.positions] = known
        return similarity


def _fused(lexical: Scores, similarity: Scores | None, matched: NDArray[np.bool_]) -> Scores:
    """Measured from a passage that matches in no way, so that trust and feedback can multiply it."""
    signals = [lexical] if similarity is None else [lexical, similarity]
    fused = fuse(*((1.0, np.append(signal, np.float32(0))) for signal in signals))
    above = np.maximum(fused[:-1] - fused[-1], 1e-6) * matched
    return np.asarray(above / above.max(), dtype=np.float32)


@dataclass
class _Loaded:
    texts: list[str]
    passages: PassageTerms
    vectors: list[str] | None = None
    embedded: PassageVectors | None = None


class IndexCache:
    """Loads an index on its first search, and again when any process has changed its corpora."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._loaded: LRUCache[frozenset[str], _Loaded] = LRUCache(_INDEXES_KEPT)
        self._loading = asyncio.Lock()

    async def get(self, corpus_ids: frozenset[str], model: str | None) -> tuple[PassageTerms, PassageVectors | None]:
        index = PassageIndex(self._database, corpus_ids)
        async with self._loading:
            texts, vectors = await index.revisions()
            loaded = self._loaded.get(corpus_ids)
            if loaded is None or loaded.texts != texts:
                loaded = _Loaded(texts, await asyncio.to_thread(PassageTerms, await index.terms()))
            self._loaded[corpus_ids] = loaded
            if model and loaded.vectors != vectors:
                loaded.embedded = await asyncio.to_thread(loaded.passages.vectors_from, await index.vectors(model))
                loaded.vectors = vectors
            return loaded.passages, loaded.embedded
