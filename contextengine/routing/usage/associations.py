"""How a workspace's requests relate to the tools that served them, in meaning and in words. It does no I/O."""

from collections.abc import Iterable, Sequence

import numpy as np

from contextengine.models.embedder import Vectors, unit
from contextengine.routing.index.tool_index import Key, ToolIndex, ToolVectors
from contextengine.search.bm25 import Bm25, idf
from contextengine.search.fusion import Scores
from contextengine.search.vectors import cosines

_FEW_USES = 10
_RIDGE = 1.0
_EXPECTED_WEIGHT = 0.4
_USUAL_WEIGHT = 0.4
_REQUEST_WORD_WEIGHT = 0.6


class LearnedVectors:
    def __init__(self, tools: Sequence[Key], requests: Vectors) -> None:
        """Takes the tool and the request's vector of each use."""
        numbers = {tool: number for number, tool in enumerate(dict.fromkeys(tools))}
        self._tools = list(numbers)
        # Less what all requests share, or a used tool would gain on every request, and bury the unused.
        self._usual = requests.sum(axis=0) / (len(requests) + _FEW_USES)
        own = unit(requests - self._usual)
        sums = np.zeros((len(numbers), own.shape[1]), dtype=np.float32)
        np.add.at(sums, [numbers[tool] for tool in tools], own)
        # Ridge regression from a request to the tool that serves it.
        spread = own.T @ own + _RIDGE * np.eye(own.shape[1], dtype=np.float32)
        self._predictors = np.ascontiguousarray(np.linalg.solve(spread, sums.T).T)
        # Towards its requests, and above all towards what sets them apart from other tools' requests.
        self._pulls = unit(unit(sums) + unit(self._predictors))

    def applied(
        self, index: ToolIndex, tool_vectors: ToolVectors, request: Vectors
    ) -> tuple[list[int], Vectors, Vectors]:
        """The used tools' positions, their vectors moved towards their requests, and what to add to this request's.

        The request moves towards the tools that it is expected to need, which helps their unused likes too,
        and away from the usual request, to which some tools are near without being of use.
        """
        found = {row: at for row, at in _places(self._tools, index).items() if tool_vectors.known[at]}
        rows, positions = list(found), list(found.values())
        moved = unit(tool_vectors.vectors[positions] + self._pulls[rows])
        likelihoods = cosines(unit(request - self._usual)[np.newaxis], self._predictors[rows])[0]
        expected = np.einsum("t,td->d", likelihoods, moved - moved.sum(axis=0) / (len(moved) + _FEW_USES))
        return positions, moved, _EXPECTED_WEIGHT * expected - _USUAL_WEIGHT * self._usual


class LearnedWords:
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
        found = _places(self._tools, index)
        rows, positions = list(found), list(found.values())
        for word in dict.fromkeys(words):
            if word in self._lexical:
                own = index.lexical.presence(word)
                merged = own.copy()
                merged[positions] = np.maximum(
                    own[positions], _REQUEST_WORD_WEIGHT * self._lexical.presence(word)[rows]
                )
                gains += merged * idf(size, np.count_nonzero(merged)) - own * idf(size, np.count_nonzero(own))
        return gains


def _places(tools: Sequence[Key], index: ToolIndex) -> dict[int, int]:
    """A used tool may have left the catalog, or be hidden from this role."""
    return {row: index.positions[tool] for row, tool in enumerate(tools) if tool in index.positions}
