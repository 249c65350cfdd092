"""The searchable form of the corpora that a caller may see. Hidden ones do not even count in its statistics."""

import asyncio
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from contextengine.models.embedder import Vectors
from contextengine.search.bm25 import Bm25
from contextengine.search.fusion import Scores, best, fuse
from contextengine.store.database import Database
from contextengine.store.documents.passages import PassageEntry, PassageIndex

VECTOR_TYPE = np.float16

_RELATED = 0.25
"""The cosine below which MiniLM finds two texts unrelated."""
_LEADERS = 3
_BORROWED_TERMS = 10
_PULL = 0.5
_INDEXES_KEPT = 4


@dataclass(frozen=True)
class PassageVectors:
    positions: NDArray[np.int64]
    vectors: Vectors


class PassageTerms:
    def __init__(self, rows: Sequence[tuple[int, str, str, str, str]]) -> None:
        self.entries = [PassageEntry(seq, *map(sys.intern, names)) for seq, *names, _ in rows]
        self.terms = [tuple(map(sys.intern, row[-1].split())) for row in rows]
        self._words = Bm25(self.terms)
        ids = np.array([entry.corpus for entry in self.entries])
        self.members = {id: np.flatnonzero(ids == id) for id in {entry.corpus for entry in self.entries}}

    def vectors_from(self, stored: Sequence[tuple[int, bytes]]) -> PassageVectors | None:
        places = {entry.seq: position for position, entry in enumerate(self.entries)}
        known = [(places[seq], vector) for seq, vector in stored if seq in places]
        if not known:
            return None
        packed = np.frombuffer(b"".join(vector for _, vector in known), dtype=VECTOR_TYPE)
        return PassageVectors(
            np.array([place for place, _ in known]), packed.reshape(len(known), -1).astype(np.float32)
        )

    def relevance(self, words: Sequence[str], vector: Vectors | None, embedded: PassageVectors | None) -> Scores:
        """1 for the best passage, and 0 for those that have nothing to do with the query.

        The query is asked twice, the second time with the words and meaning of its best passages added.
        """
        lexical = self._words.scores(words)
        cosines = None if vector is None or embedded is None else self._cosines(vector, embedded, lexical)
        matched = lexical > 0 if cosines is None else (lexical > 0) | (cosines >= _RELATED)
        if not matched.any():
            return lexical
        first = _fused(lexical, cosines, matched)
        leaders = best(first, _LEADERS)
        weights = first[leaders] ** 2 / (first[leaders] ** 2).sum()  # a clear winner is not outvoted
        lexical = lexical / np.float32(max(len(set(words)), 1)) + self._borrowed(leaders, weights)
        if vector is not None and embedded is not None:
            shares = np.zeros(len(first), dtype=np.float32)
            shares[leaders] = weights
            moved = vector + _PULL * (shares[embedded.positions] @ embedded.vectors)
            cosines = self._cosines(moved, embedded, lexical)
        return _fused(lexical, cosines, matched)

    def _borrowed(self, leaders: Sequence[int], weights: Scores) -> Scores:
        likely: dict[str, float] = {}
        for leader, weight in zip(leaders, weights, strict=True):
            for term, times in Counter(self.terms[leader]).items():
                likely[term] = likely.get(term, 0) + float(weight) * times / len(self.terms[leader])
        chosen = sorted(likely, key=likely.__getitem__, reverse=True)[:_BORROWED_TERMS]
        scores, total = np.zeros(len(self.terms), dtype=np.float32), sum(likely[term] for term in chosen) or 1
        for term in chosen:
            scores += likely[term] / total * self._words.scores([term])
        return scores

    def _cosines(self, vector: Vectors, embedded: PassageVectors, lexical: Scores) -> Scores:
        """A passage whose vector is still to come stands on its words alone."""
        known = embedded.vectors @ vector
        cosines = lexical * np.float32(max(known.max(), _RELATED) / (lexical.max() or 1))
        cosines[embedded.positions] = known
        return cosines


def _fused(lexical: Scores, cosines: Scores | None, matched: NDArray[np.bool_]) -> Scores:
    """Measured from a passage that matches in no way, so that trust and feedback can multiply it."""
    signals = [lexical] if cosines is None else [lexical, cosines]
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
        self._loaded: dict[frozenset[str], _Loaded] = {}
        self._loading = asyncio.Lock()

    async def get(self, corpus_ids: frozenset[str], model: str | None) -> tuple[PassageTerms, PassageVectors | None]:
        index = PassageIndex(self._database, corpus_ids)
        async with self._loading:
            texts, vectors = await index.revisions()
            loaded = self._loaded.pop(corpus_ids, None)
            if loaded is None or loaded.texts != texts:
                loaded = _Loaded(texts, await asyncio.to_thread(PassageTerms, await index.terms()))
            self._loaded[corpus_ids] = loaded
            if len(self._loaded) > _INDEXES_KEPT:
                del self._loaded[next(iter(self._loaded))]
            if model and loaded.vectors != vectors:
                loaded.embedded = await asyncio.to_thread(loaded.passages.vectors_from, await index.vectors(model))
                loaded.vectors = vectors
            return loaded.passages, loaded.embedded
