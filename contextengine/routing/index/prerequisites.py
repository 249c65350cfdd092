"""Which tools of a server have to be called before which others, as far as their definitions tell."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from contextengine.core.background import yielding_gil
from contextengine.core.payloads import Json, as_object
from contextengine.core.tools import BUILTIN_SERVER, Tool
from contextengine.search.analyser import spaced, terms

_TEXT_CHARACTERS = 4000
_MOST_GIVERS = 4  # where more tools would do, none of them is needed
_SCHEMA_DEPTH = 5

_HANDLES = frozenset(terms("id identifier ref reference handle uid uuid slug token sha cursor path filename"))
_FINDS_OR_MAKES = frozenset(terms("search find list lookup resolve create open load start upload"))
_VERBS = _FINDS_OR_MAKES | {*terms("get read write edit update delete")}
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s|[\n。]")
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")
_COMES_FIRST = re.compile(r"\b(?:first|before|after|from|by|via|requires?|obtain\w*|to (?:get|find))\b|先|通过", re.I)
_ALTERNATIVE = re.compile(r"\b(?:instead|rather|unlike|prefer\w*|then|not|never)\b", re.I)
_RETURNS = re.compile(r"\b(?:returns?|returning|gives?|yields?)\b:?\s*([^.]{1,200})", re.I)
# State that no argument carries. On the left is a word of the name of the tool that sets it up.
_SETS_UP = {
    "navigate": "click fill type hover select press screenshot snapshot evaluate",
    "add stage": "commit",
    "commit": "push",
    "connect": "query execute",
}
_SET_UP_BY = {later: terms(first) for first, laters in _SETS_UP.items() for later in terms(laters)}


@dataclass(frozen=True)
class Prerequisites:
    """Pairs of tools, by position in the index: `first[n]` gives something that `later[n]` takes."""

    first: NDArray[np.intp]
    later: NDArray[np.intp]
    share: NDArray[np.float32]
    """One, divided among the tools that give the same thing."""


def prerequisites(tools: Iterable[Tool]) -> Prerequisites:
    servers: dict[str, dict[int, Tool]] = {}
    shares: dict[tuple[int, int], float] = {}
    for position, tool in enumerate(tools):
        if tool.server != BUILTIN_SERVER:
            servers.setdefault(tool.server, {})[position] = tool
    for members in servers.values():
        server = _Server(members)
        for later in yielding_gil(members):
            for givers in server.needs_of(later):
                if len(givers := givers - {later}) <= _MOST_GIVERS:
                    for first in givers:
                        shares[first, later] = max(shares.get((first, later), 0), 1 / len(givers))
    pairs = np.array(list(shares), dtype=np.intp).reshape(-1, 2)
    return Prerequisites(pairs[:, 0], pairs[:, 1], np.array(list(shares.values()), dtype=np.float32))


class _Server:
    """One server's tools, looked up by the words of their names and by what they return."""

    def __init__(self, tools: dict[int, Tool]) -> None:
        self._tools = tools
        names = {at: set(terms(spaced(tool.original))) for at, tool in tools.items()}
        # As `browser` is in `browser_click`.
        prefix = set.intersection(*({*terms(spaced(tool.original))[:1]} for tool in tools.values()))
        self._names = {at: name - prefix for at, name in names.items()}
        self._by_name = {tool.original: at for at, tool in tools.items()}
        self._named = _postings(self._names)
        self._called = _postings({at: name for at, name in self._names.items() if len(name) == 1})
        self._finders = {at for at, name in names.items() if name & _FINDS_OR_MAKES}
        self._returning = _postings({at: _returned(tool) for at, tool in yielding_gil(tools.items())})
        self._taking = _postings({at: {*tool.required} for at, tool in tools.items()})
        self._finding = _postings({at: self._names[at] for at in self._finders})
        # Thousands of tools may ask the same of thousands of others.
        self._returners: dict[frozenset[str], set[int]] = {}
        self._found: dict[tuple[str, str], list[list[int]]] = {}

    def needs_of(self, at: int) -> Iterator[set[int]]:
        """For each thing that the tool needs, the tools that give it."""
        tool = self._tools[at]
        abouts = (str(part.get("description", "")) for _, part in _fields(tool.schema))
        for sentence in _SENTENCE_BREAK.split("\n".join([tool.description, *abouts])[:_TEXT_CHARACTERS]):
            if _COMES_FIRST.search(sentence) and not _ALTERNATIVE.search(sentence):
                earlier = sentence.partition(" before ")[0]
                yield {self._by_name[name] for name in _identifiers(earlier) if name in self._by_name}
                # As in "the element's reference from the page snapshot".
                what, _, source = sentence.partition(" from ")
                if source and _HANDLES.intersection(terms(what)):
                    yield {first for word in terms(source)[:3] for first in self._called.get(word, ())}
        for parameter in tool.required:
            if _HANDLES.intersection(words := terms(spaced(parameter))):
                yield self._givers(at, parameter, frozenset(words))
        for word in self._names[at] & _SET_UP_BY.keys():
            yield {first for name in _SET_UP_BY[word] for first in self._called.get(name, ())}

    def _givers(self, at: int, parameter: str, words: frozenset[str]) -> set[int]:
        """The tools that give an id or a path without taking it themselves. The surest evidence decides."""
        if words <= _HANDLES and at in self._finders:  # its path is where to look, or what to make
            return set()
        nouns = words - _HANDLES or self._names[at] - _VERBS
        by_noun = [self._evidence(parameter, words, noun) for noun in nouns or [""]]
        return next(filter(None, (set().union(*found) for found in zip(*by_noun, strict=True))), set())

    def _evidence(self, parameter: str, words: frozenset[str], noun: str) -> list[list[int]]:
        """The givers by each kind of evidence, surest first, but no more than show that there are too many."""
        if (parameter, noun) not in self._found:
            returning, takers = self._all_returning(words), self._taking[parameter]
            kinds = (
                returning & self._named.get(noun, set()),
                returning,
                self._finding.get(noun, set()),
                self._called.get("search", set()),
            )
            self._found[parameter, noun] = [
                list(islice((at for at in found if at not in takers), _MOST_GIVERS + 1)) for found in kinds
            ]
        return self._found[parameter, noun]

    def _all_returning(self, words: frozenset[str]) -> set[int]:
        if words not in self._returners:
            by_word = sorted((self._returning.get(word, set()) for word in words), key=len)
            self._returners[words] = set.intersection(*by_word)
        return self._returners[words]


def _postings(words: dict[int, set[str]]) -> dict[str, set[int]]:
    found: dict[str, set[int]] = {}
    for at, own in words.items():
        for word in own:
            found.setdefault(word, set()).add(at)
    return found


def _identifiers(sentence: str) -> Sequence[str]:
    """The words that may be a tool's name. A plain word is one only in quotes, or before "tool"."""
    return [
        found[0]
        for found in _NAME.finditer(sentence)
        if spaced(found[0]) != found[0] or sentence.startswith(("`", "'", '"', " tool"), found.end())
    ]


def _returned(tool: Tool) -> set[str]:
    """The words for what the tool returns, in its description and its output schema."""
    said = _RETURNS.findall(tool.description[:_TEXT_CHARACTERS])
    fields = _fields(tool.output_schema or as_object(tool.definition.get("outputSchema")))
    return set(terms(" ".join([*said, *(name for name, _ in fields)])))


def _fields(schema: Json, depth: int = _SCHEMA_DEPTH) -> Iterator[tuple[str, Json]]:
    """The names and schemas of its properties, and of theirs."""
    properties = {name: as_object(part) for name, part in as_object(schema.get("properties")).items()}
    yield from properties.items()
    if depth:
        for inner in (*properties.values(), *as_object(schema.get("$defs")).values(), schema.get("items")):
            if isinstance(inner, dict):
                yield from _fields(inner, depth - 1)
