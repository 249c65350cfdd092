"""The search index of the catalog at one moment: by words, by vectors, and by names with typos."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from string import ascii_lowercase

import numpy as np
from numpy.typing import NDArray

from contextengine.core.background import yielding_gil
from contextengine.core.payloads import as_object
from contextengine.core.tools import Tool
from contextengine.routing.index.prerequisites import prerequisites
from contextengine.search.analyser import spaced, terms
from contextengine.search.bm25 import Bm25
from contextengine.search.vectors import Vectors

_TOKEN = re.compile(r"\w[\w.-]{0,127}")
_COMPOUND = re.compile(r"[^\W_][_.-]+[^\W_]|[a-z][A-Z]")
_WORD = re.compile(r"[A-Za-z]{3,64}")
# A short word is one edit away from many others.
_SHORTEST_NAME = 5
_SHORTEST_IN_PROSE = 7
_MAX_CORRECTED = 8
Key = tuple[str, str]
"""A server's name, and its own name for a tool."""

_SERVER_CHARACTERS = 200
_TEXT_CHARACTERS = 4000
_LENGTH_PENALTY = 0.6  # below BM25's usual, because a long description is mostly a well documented tool


class Spelling:
    """Finds tools by name, and corrects typos in a request against the words of tools' names."""

    def __init__(self, tools: Iterable[Tool], lexical: Bm25) -> None:
        self._lexical = lexical
        self._names: dict[str, list[int]] = {}
        self._words: set[str] = set()
        for position, tool in enumerate(tools):
            for name in {_folded(tool.name), _folded(tool.original), _folded(tool.server + tool.original)} - {""}:
                self._names.setdefault(name, []).append(position)
            self._words.update(_WORD.findall(spaced(f"{tool.server} {tool.original}").lower()))

    def named(self, request: str) -> list[list[int]]:
        """For each name in the request, the positions of the tools that have it."""
        tokens = _TOKEN.findall(request)
        if len(tokens) != 1:  # in a sentence, a plain word is only a word
            names = dict.fromkeys(_folded(token) for token in tokens if "_" in token.strip("_"))
            return [self._names[name] for name in names if name in self._names]
        token = tokens[0]
        # A client may have put its own prefix in front.
        whole, bare = _folded(token), _folded(token.replace(".", "__").rpartition("__")[2])
        guesses = [whole, bare]
        if len(bare) >= _SHORTEST_NAME and (_COMPOUND.search(token) or not self._known(token)):
            guesses = [whole, *_one_edit_away(whole), bare, *_one_edit_away(bare)]
        return [self._names[guess] for guess in guesses if guess in self._names][:1]

    def looked_up(self, request: str) -> list[int]:
        """The tools whose name, or nearly, is all that the request says."""
        found = self.named(request) if len(request.split()) == 1 else []
        return found[0] if len(found) == 1 else []

    def corrected(self, request: str) -> str:
        """The request, with each unknown word corrected if it is one edit away from a word in a tool's name."""
        is_name = len(request.split()) == 1 and _COMPOUND.search(request)
        text, shortest = (spaced(request), 3) if is_name else (request, _SHORTEST_IN_PROSE)
        words = (word for word in dict.fromkeys(_WORD.findall(text)) if len(word) >= shortest)
        unknown = [word for word in words if not self._known(word)][:_MAX_CORRECTED]
        corrections = {word: self._correction(word.lower(), wrong_letter=bool(is_name)) for word in unknown}
        return _WORD.sub(lambda word: corrections.get(word[0]) or word[0], text)

    def _correction(self, word: str, *, wrong_letter: bool) -> str | None:
        edits = _one_edit_away(word, wrong_letter=wrong_letter)
        return next((edit for edit in edits if edit in self._words and edit[0] == word[0]), None)

    def _known(self, word: str) -> bool:
        return all(term in self._lexical for term in terms(word))


def _folded(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _one_edit_away(word: str, *, wrong_letter: bool = True) -> Iterator[str]:
    """Two letters swapped, or one missing, extra or wrong. In prose, a wrong letter is mostly another word."""
    cuts = [(word[:at], word[at:]) for at in range(len(word) + 1)]
    yield from (head + tail[1] + tail[0] + tail[2:] for head, tail in cuts if len(tail) > 1)
    yield from (head + letter + tail for head, tail in cuts for letter in ascii_lowercase)
    yield from (head + tail[1:] for head, tail in cuts if tail)
    if wrong_letter:
        yield from (head + letter + tail[1:] for head, tail in cuts if tail for letter in ascii_lowercase)


@dataclass(frozen=True)
class ToolVectors:
    """A unit vector for each tool. The row of a tool that is still waiting for its own is zero."""

    vectors: Vectors
    known: NDArray[np.bool_]


class ToolIndex:
    """The tools of one view of the catalog, with their BM25 index, their names and, once embedded, their vectors."""

    def __init__(self, tools: Sequence[Tool], descriptions: Mapping[str, str]) -> None:
        self.tools = tools
        self.descriptions = descriptions
        self.positions = {(tool.server, tool.original): position for position, tool in enumerate(tools)}
        self.server_numbers = {name: n for n, name in enumerate(dict.fromkeys(tool.server for tool in tools))}
        self.servers = np.array([self.server_numbers[tool.server] for tool in tools], dtype=np.intp)
        about = {
            name: terms(f"{name} {descriptions.get(name, '')[:_SERVER_CHARACTERS]}") for name in self.server_numbers
        }
        self.lexical = Bm25([about[t.server] + terms(_searchable(t)) for t in yielding_gil(tools)], b=_LENGTH_PENALTY)
        self.names = Bm25([terms(tool.original) for tool in yielding_gil(tools)])
        self.prerequisites = prerequisites(tools)
        self.spelling = Spelling(yielding_gil(tools), self.lexical)
        self.tool_vectors: ToolVectors | None = None


def _searchable(tool: Tool) -> str:
    parameters = as_object(tool.schema.get("properties"))
    about = " ".join(f"{name} {as_object(part).get('description', '')}" for name, part in parameters.items())
    return f"{tool.original} {tool.original} {tool.description[:_TEXT_CHARACTERS]} {about[:_TEXT_CHARACTERS]}"
