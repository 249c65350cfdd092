"""The searchable form of the catalog at one moment."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from contextengine.core.payloads import as_object
from contextengine.core.tools import Tool
from contextengine.models.embedder import Vectors
from contextengine.routing.index.spelling import Spelling
from contextengine.search.analyser import terms
from contextengine.search.bm25 import Bm25

T = TypeVar("T")
Key = tuple[str, str]
"""A server's name, and its own name for a tool."""

_SERVER_CHARACTERS = 200
_TEXT_CHARACTERS = 4000
_LENGTH_PENALTY = 0.6  # below BM25's usual, because a long description is mostly a well documented tool


@dataclass(frozen=True)
class ToolVectors:
    """A unit vector for each tool. The row of a tool that is still waiting for its own is zero."""

    vectors: Vectors
    known: NDArray[np.bool_]


class ToolIndex:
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
        self.spelling = Spelling(yielding_gil(tools), self.lexical)
        self.tool_vectors: ToolVectors | None = None


def yielding_gil(items: Iterable[T]) -> Iterator[T]:
    """For a long loop in a thread. It offers the interpreter to calls far more often than Python itself would."""
    for number, item in enumerate(items):
        if number % 4 == 0:
            time.sleep(0)
        yield item


def _searchable(tool: Tool) -> str:
    parameters = as_object(tool.schema.get("properties"))
    about = " ".join(f"{name} {as_object(part).get('description', '')}" for name, part in parameters.items())
    return f"{tool.original} {tool.original} {tool.description[:_TEXT_CHARACTERS]} {about[:_TEXT_CHARACTERS]}"
