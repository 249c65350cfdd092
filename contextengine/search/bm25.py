"""BM25, over texts in memory or over postings read from an index."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from contextengine.search.fusion import Scores

Integers = NDArray[np.int64]

_K1 = 1.2


def idf(size: int, frequency: ArrayLike) -> Scores:
    """The weight of a term that `frequency` of `size` documents have."""
    return np.asarray(np.log((size + 1) / np.add(frequency, 0.5)), dtype=np.float32)


class Bm25:
    """An index of documents, each given as its terms."""

    def __init__(self, documents: Sequence[Sequence[str]], *, b: float = 0.75) -> None:
        self._size = size = len(documents)
        self._term_ids: dict[str, int] = {}
        ids = self._term_ids
        lengths = np.array([len(document) for document in documents], dtype=np.int64)
        occurrences = np.fromiter((ids.setdefault(term, len(ids)) for doc in documents for term in doc), np.int64)
        # One posting per (term, document), sorted by term, so that a term's postings are a slice.
        pairs, counts = np.unique(occurrences * size + np.repeat(np.arange(size), lengths), return_counts=True)
        postings = Postings(*np.divmod(pairs, max(size, 1)), counts)
        self._starts = np.concatenate(([0], np.cumsum(np.bincount(postings.terms))))
        self._documents = postings.documents.astype(np.int32)
        self._weights = postings.weights(lengths, b=b)

    def __contains__(self, term: str) -> bool:
        return term in self._term_ids

    def __iter__(self) -> Iterator[str]:
        return iter(self._term_ids)

    def scores(self, query: Iterable[str]) -> Scores:
        scores = np.zeros(self._size, dtype=np.float32)
        for term in dict.fromkeys(query):
            if (term_id := self._term_ids.get(term)) is not None:
                postings = slice(self._starts[term_id], self._starts[term_id + 1])
                scores[self._documents[postings]] += self._weights[postings]
        return scores

    def presence(self, term: str) -> Scores:
        """The term's scores without its idf: 1 for one mention in a document of the usual length."""
        scores = self.scores([term])
        return scores / idf(self._size, np.count_nonzero(scores))


class Postings(NamedTuple):
    """How often each term is in each document, one position for a pair. Both are numbered from 0."""

    terms: Integers
    documents: Integers
    counts: Integers

    def grouped(self, groups: Integers) -> "Postings":
        """For larger documents made of these, as a file is of chunks."""
        size = int(groups.max(initial=0)) + 1
        pairs, places = np.unique(self.terms * size + groups[self.documents], return_inverse=True)
        return Postings(pairs // size, pairs % size, np.bincount(places, self.counts).astype(np.int64))

    def weights(self, lengths: Integers, *, b: float = 0.75) -> Scores:
        """The BM25 formula: what each posting adds to its document's score."""
        size = len(lengths)
        relative_length = lengths[self.documents] * size / max(int(lengths.sum()), 1)
        saturated = self.counts * (_K1 + 1) / (self.counts + _K1 * (1 - b + b * relative_length))
        return np.asarray(idf(size, np.bincount(self.terms))[self.terms] * saturated, dtype=np.float32)

    def scores(self, lengths: Integers, emphasis: Scores, *, b: float = 0.75) -> Scores:
        """`emphasis` is each term's weight in the query."""
        weights = self.weights(lengths, b=b) * emphasis[self.terms]
        return np.bincount(self.documents, weights, len(lengths)).astype(np.float32)
