"""What past use says about a request. It does no I/O."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from contextengine.models.embedder import Vectors
from contextengine.routing.index.tool_index import Key, ToolIndex, yielding_gil
from contextengine.routing.usage.associations import LearnedVectors, LearnedWords
from contextengine.search.analyser import terms
from contextengine.search.fusion import Scores, best
from contextengine.search.vectors import cosines
from contextengine.store.catalog.usage import StoredUse

# From "begins to count" to "the same request", as the cosine of vectors and of sets of words.
_ALIKE_IN_MEANING = (0.6, 0.9)
_ALIKE_IN_WORDS = (0.25, 0.75)
_MAX_REPEATS = 3
_MAX_FOLLOWERS = 2
_LEADERS = 2
_OFTEN_TIMES = 2
_OFTEN_SHARE = 0.3


class Repeat(NamedTuple):
    """How like a served request this one is, from 0 to 1, and how often that one was served."""

    likeness: float = 0.0
    times: int = 0


class PastUse:
    def __init__(self, uses: Sequence[StoredUse] = ()) -> None:
        self._tools = [use.tool for use in uses]
        self._times = Counter[Key]()
        repeats = Counter[tuple[str, Key]]()
        pairs: dict[Key, Counter[Key]] = defaultdict(Counter)
        self._postings: dict[str, list[int]] = defaultdict(list)
        words = [sorted(set(terms(use.query))) for use in yielding_gil(uses)]
        self._lengths = np.array([max(len(found), 1) for found in words], dtype=np.float32)
        for number, use in enumerate(yielding_gil(uses)):
            self._times[use.tool] += use.times
            repeats[use.query, use.tool] += use.times
            if use.previous:
                pairs[use.previous][use.tool] += use.times
            for term in words[number]:
                self._postings[term].append(number)
        self._repeats = [repeats[use.query, use.tool] for use in uses]
        self._followers = dict(pairs)
        self._embedded = [number for number, use in enumerate(uses) if use.vector]
        self._vectors = np.array([np.frombuffer(use.vector, dtype=np.float32) for use in uses if use.vector])
        served = [self._tools[number] for number in self._embedded]
        self.tool_vectors = LearnedVectors(served, self._vectors) if served else None
        self.words = LearnedWords(zip(self._tools, words, strict=True))

    def lift_repeats(self, scores: Scores, index: ToolIndex, request: str, vector: Vectors | None) -> Repeat:
        """Lifts tools towards the top as far as the request is like one that they served. Returns the likest."""
        likeness = self._likeness(request, vector)
        lifts: dict[int, Repeat] = {}
        for number in np.flatnonzero(likeness):
            position = index.positions.get(self._tools[number])
            if position is not None and np.isfinite(scores[position]):
                repeat = Repeat(float(likeness[number]), self._repeats[number])
                lifts[position] = max(lifts.get(position, repeat), repeat)
        top = scores.max()
        for position in sorted(lifts, key=lifts.__getitem__, reverse=True)[:_MAX_REPEATS]:
            share, times = lifts[position]
            scores[position] += share * (top + np.log1p(times) - scores[position])
        return max(lifts.values(), default=Repeat())

    def lift_followers(self, scores: Scores, index: ToolIndex) -> None:
        """Lifts the tools that are often used after the best ones towards them, never past them."""
        lifts: list[tuple[float, int, float]] = []
        for leader in best(scores, _LEADERS) if self._followers else ():
            key = (index.tools[leader].server, index.tools[leader].original)
            for follower, times in self._followers.get(key, {}).items():
                share = times / (max(self._times[key], times) + 0.5)
                if times >= _OFTEN_TIMES and share >= _OFTEN_SHARE and follower in index.positions:
                    lifts.append((share, index.positions[follower], scores[leader]))
        for share, position, ceiling in sorted(lifts, reverse=True)[:_MAX_FOLLOWERS]:
            if -np.inf < scores[position] < ceiling:
                scores[position] += share * (ceiling - scores[position])

    def _likeness(self, request: str, vector: Vectors | None) -> Scores:
        words = set(terms(request))
        shared = np.zeros(len(self._tools), dtype=np.float32)
        for term in words & self._postings.keys():
            shared[self._postings[term]] += 1
        likeness = np.interp(shared / np.sqrt(self._lengths * max(len(words), 1)), _ALIKE_IN_WORDS, (0, 1))
        if vector is not None and self._embedded:
            likeness[self._embedded] = np.interp(
                cosines(vector[np.newaxis], self._vectors)[0], _ALIKE_IN_MEANING, (0, 1)
            )
        return likeness.astype(np.float32)
