"""BM25 for an index that lives on disk, where only the postings of the query's terms are ever gathered."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from contextengine.search.fusion import Scores

Integers = NDArray[np.int64]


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

    def weights(self, lengths: Integers, *, k1: float = 1.2, b: float = 0.75) -> Scores:
        """What each posting adds to its document's score."""
        size, frequency = len(lengths), np.bincount(self.terms)
        idf = np.log1p((size - frequency + 0.5) / (frequency + 0.5))
        relative_length = lengths[self.documents] * size / max(int(lengths.sum()), 1)
        saturated = self.counts * (k1 + 1) / (self.counts + k1 * (1 - b + b * relative_length))
        weights: Scores = (idf[self.terms] * saturated).astype(np.float32)
        return weights

    def scores(self, lengths: Integers, emphasis: Scores, *, b: float = 0.75) -> Scores:
        """`emphasis` is each term's weight in the query."""
        weights = self.weights(lengths, b=b) * emphasis[self.terms]
        return np.bincount(self.documents, weights, len(lengths)).astype(np.float32)
