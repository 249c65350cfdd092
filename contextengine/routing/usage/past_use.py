"""What past use says about a request. It does no I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from contextengine.core.background import yielding_gil
from contextengine.routing.index.tool_index import Key, ToolIndex, ToolVectors
from contextengine.search.analyser import terms
from contextengine.search.bm25 import Bm25, idf
from contextengine.search.fusion import Scores, best
from contextengine.search.vectors import Vectors, cosines, unit
from contextengine.store.catalog.usage import StoredUse

_FEW_USES = 10
_RIDGE = 1.0
_EXPECTED_WEIGHT = 0.4
_USUAL_WEIGHT = 0.4
_REQUEST_WORD_WEIGHT = 0.6
# From "begins to count" to "the same request", as the cosine of vectors and of sets of words.
_ALIKE_IN_MEANING = (0.6, 0.9)
_ALIKE_IN_WORDS = (0.25, 0.75)
_MAX_REPEATS = 3
_MAX_COMPANIONS = 2
_LEADERS = 2
_OFTEN_TIMES = 2
_OFTEN_SHARE = 0.3


class LearnedVectors:
    """What the vectors of past requests say about the tools that served them."""

    def __init__(self, tools: Sequence[Key], requests: Vectors) -> None:
        """Takes the tool and the request's vector of each use."""
        numbers = {tool: number for number, tool in enumerate(dict.fromkeys(tools))}
        self._tools = list(numbers)
        # The mean request is subtracted, or a used tool would gain on every request and bury the unused ones.
        self._mean_request = requests.sum(axis=0) / (len(requests) + _FEW_USES)
        own = unit(requests - self._mean_request)
        sums = np.zeros((len(numbers), own.shape[1]), dtype=np.float32)
        np.add.at(sums, [numbers[tool] for tool in tools], own)
        # Ridge regression from a request to the tool that serves it.
        gram = own.T @ own + _RIDGE * np.eye(own.shape[1], dtype=np.float32)
        self._predictors = np.ascontiguousarray(np.linalg.solve(gram, sums.T).T)
        # A tool's vector moves towards its requests, and most towards what sets them apart from other tools'.
        self._directions = unit(unit(sums) + unit(self._predictors))

    def applied(
        self, index: ToolIndex, tool_vectors: ToolVectors, request: Vectors
    ) -> tuple[list[int], Vectors, Vectors]:
        """The used tools' positions, their vectors moved towards their requests, and what to add to this request's.

        The request moves towards the tools that it is expected to need, which also helps similar tools that were
        never used. It moves away from the mean request, to which some tools are near without being useful.
        """
        found = {row: at for row, at in _positions(self._tools, index).items() if tool_vectors.known[at]}
        rows, positions = list(found), list(found.values())
        moved = unit(tool_vectors.vectors[positions] + self._directions[rows])
        likelihoods = cosines(unit(request - self._mean_request)[np.newaxis], self._predictors[rows])[0]
        expected = np.einsum("t,td->d", likelihoods, moved - moved.sum(axis=0) / (len(moved) + _FEW_USES))
        return positions, moved, _EXPECTED_WEIGHT * expected - _USUAL_WEIGHT * self._mean_request


class LearnedWords:
    """A BM25 index of the words of the requests that each tool served."""

    def __init__(self, uses: Iterable[tuple[Key, Iterable[str]]]) -> None:
        """Takes the tool and the request's terms of each use."""
        words: dict[Key, list[str]] = {}
        for tool, found in uses:
            words.setdefault(tool, []).extend(found)
        self._tools = list(words)
        self._lexical = Bm25(list(words.values()))

    def has(self, tool: Key, word: str) -> bool:
        return tool in self._tools and bool(self._lexical.scores([word])[self._tools.index(tool)])

    def gains(self, index: ToolIndex, words: Iterable[str]) -> Scores:
        """How BM25 would change if a tool's requests were part of its text. A word that many had loses weight."""
        size = len(index.tools)
        gains = np.zeros(size, dtype=np.float32)
        found = _positions(self._tools, index)
        rows, positions = list(found), list(found.values())
        for word in dict.fromkeys(words):
            if word in self._lexical:
                own = index.lexical.presence(word)
                merged = own.copy()
                in_requests = _REQUEST_WORD_WEIGHT * self._lexical.presence(word)[rows]
                merged[positions] = np.maximum(own[positions], in_requests)
                gains += merged * idf(size, np.count_nonzero(merged)) - own * idf(size, np.count_nonzero(own))
        return gains


def _positions(tools: Sequence[Key], index: ToolIndex) -> dict[int, int]:
    """Each used tool's position in the index, by row. One may have left the catalog, or be hidden from this role."""
    return {row: index.positions[tool] for row, tool in enumerate(tools) if tool in index.positions}


class Repeat(NamedTuple):
    """How similar this request is to a past one, from 0 to 1, and how often a tool served that one."""

    similarity: float = 0.0
    times: int = 0


class PastUse:
    """A workspace's past uses of tools, indexed to boost a ranking."""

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
                pairs[use.tool][use.previous] += use.times
            for term in words[number]:
                self._postings[term].append(number)
        self._repeats = [repeats[use.query, use.tool] for use in uses]
        self._companions = dict(pairs)
        self._embedded = [number for number, use in enumerate(uses) if use.vector]
        self._vectors = np.array([np.frombuffer(use.vector, dtype=np.float32) for use in uses if use.vector])
        served = [self._tools[number] for number in self._embedded]
        self.tool_vectors = LearnedVectors(served, self._vectors) if served else None
        self.words = LearnedWords(zip(self._tools, words, strict=True))

    def repeats(self, scores: Scores, index: ToolIndex, request: str, vector: Vectors | None) -> tuple[Scores, Repeat]:
        """What takes each tool that served a similar request towards first place, and the closest such request."""
        similarity = self._similarity(request, vector)
        served: dict[int, Repeat] = {}
        for number in np.flatnonzero(similarity):
            position = index.positions.get(self._tools[number])
            if position is not None and np.isfinite(scores[position]):
                repeat = Repeat(float(similarity[number]), self._repeats[number])
                served[position] = max(served.get(position, repeat), repeat)
        gains = np.zeros_like(scores)
        for position in sorted(served, key=served.__getitem__, reverse=True)[:_MAX_REPEATS]:
            share, times = served[position]
            gains[position] = share * (scores.max() + np.log1p(times) - scores[position])
        return gains, max(served.values(), default=Repeat())

    def companions(self, scores: Scores, index: ToolIndex) -> Scores:
        """What takes the tools that are often called just before or after the best ones towards those, never past."""
        found: list[tuple[float, int, float]] = []
        for leader in best(scores, _LEADERS) if self._companions else ():
            key = (index.tools[leader].server, index.tools[leader].original)
            for other, times in self._companions.get(key, {}).items():
                share = times / (max(self._times[key], times) + 0.5)
                position = index.positions.get(other)
                is_below = position is not None and -np.inf < scores[position] < scores[leader]
                if is_below and times >= _OFTEN_TIMES and share >= _OFTEN_SHARE:
                    found.append((share, index.positions[other], scores[leader]))
        gains = np.zeros_like(scores)
        for share, position, ceiling in sorted(found, reverse=True)[:_MAX_COMPANIONS]:
            gains[position] = max(gains[position], share * (ceiling - scores[position]))
        return gains

    def _similarity(self, request: str, vector: Vectors | None) -> Scores:
        words = set(terms(request))
        shared = np.zeros(len(self._tools), dtype=np.float32)
        for term in words & self._postings.keys():
            shared[self._postings[term]] += 1
        similarity = np.interp(shared / np.sqrt(self._lengths * max(len(words), 1)), _ALIKE_IN_WORDS, (0, 1))
        if vector is not None and self._embedded:
            near = cosines(vector[np.newaxis], self._vectors)[0]
            similarity[self._embedded] = np.interp(near, _ALIKE_IN_MEANING, (0, 1))
        return similarity.astype(np.float32)
