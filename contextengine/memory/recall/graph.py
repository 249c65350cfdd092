"""The entity graph: drawing names and relations from a text by rule, and following them from a query."""

import heapq
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice, pairwise

import numpy as np
from numpy.typing import NDArray

from contextengine.core.records import Link, Record
from contextengine.memory.recall.expansion import Expansion
from contextengine.search.analyser import STOP_WORDS, terms
from contextengine.search.excerpts import sentences

Name = tuple[str, ...]

MENTIONS = "mentions"
HOPS = 2

_WORD = re.compile(r"\w+(?:[-.@/]\w+)*")
_IDENTIFIER = re.compile(r"[_@/]|[^\W\d]-\d|\w\w\.[^\W\d]{2}")
LONGEST_NAME = 80
_LONGEST_RELATION = 5
MOST_LINKS = 50
_MOST_FOLLOWED = 20
_MOST_NEIGHBOURS = 500


def draw_links(record: Record) -> list[Link]:
    """Two names with a few words between them are related by those words. A name alone belongs to who said it."""
    links = (link for sentence in sentences(record.text) for link in _links_in(sentence, record))
    return list(dict.fromkeys(islice(links, MOST_LINKS)))


class LinkGraph:
    """The names that an entity's records link, each as its terms. A record is known by its row."""

    def __init__(self) -> None:
        self.spellings: defaultdict[Name, set[str]] = defaultdict(set)
        self._neighbours: defaultdict[Name, defaultdict[Name, set[int]]] = defaultdict(lambda: defaultdict(set))
        self._by_first_term: defaultdict[str, set[Name]] = defaultdict(set)
        self._edges: dict[int, list[tuple[Name, Name]]] = {}

    def draw(self, row: int, links: Iterable[Link]) -> None:
        for name, other in self._edges.pop(row, ()):
            self._neighbours[name][other].discard(row)
        for link in links:
            subject, target = _node(link.subject), _node(link.object)
            if subject and target and subject != target:
                for name, other, spelling in ((subject, target, link.subject), (target, subject, link.object)):
                    self.spellings[name].add(spelling)
                    self._by_first_term[name[0]].add(name)
                    self._neighbours[name][other].add(row)
                    self._edges.setdefault(row, []).append((name, other))

    def names_in(self, query: Collection[str]) -> Iterator[Name]:
        return (name for term in query for name in self._by_first_term.get(term, ()) if all(t in query for t in name))

    def neighbours(self, name: Name, admitted: NDArray[np.bool_]) -> Iterator[Name]:
        """None for a name that is linked to so many that it says nothing of any."""
        found: dict[Name, set[int]] = self._neighbours.get(name) or {}
        if len(found) <= _MOST_NEIGHBOURS:
            yield from (other for other, rows in found.items() if any(admitted[row] for row in rows))


def follow(graphs: Sequence[tuple[LinkGraph, NDArray[np.bool_]]], query: Collection[str]) -> Expansion:
    """The names within reach of those in the query, each with its share of a walk that starts there.

    The walk takes only the links of admitted rows. It divides at every name, so a much-linked one says little.
    """
    frontier = {name: 1.0 for graph, _ in graphs for name in graph.names_in(query)}
    seen = set(frontier)
    reached: Expansion = {}
    for _ in range(HOPS):
        step: defaultdict[Name, float] = defaultdict(float)
        for name, share in heapq.nlargest(_MOST_NEIGHBOURS // 10, frontier.items(), key=lambda item: item[::-1]):
            onward = {other for graph, admitted in graphs for other in graph.neighbours(name, admitted)} - seen
            for neighbour in onward:
                step[neighbour] += share / len(onward)
        reached.update(step)
        seen.update(step)
        frontier = {name: share / 2 for name, share in step.items()}
    return dict(sorted(reached.items(), key=lambda item: (-item[1], item[0]))[:_MOST_FOLLOWED])


@lru_cache(maxsize=20_000)
def _node(name: str) -> tuple[str, ...]:
    return tuple(terms(name))


def _links_in(sentence: str, record: Record) -> Iterator[Link]:
    spans = _name_spans(sentence)
    related = set()
    for first, second in pairwise(spans):
        between = sentence[first[1] : second[0]]
        words = between.removeprefix("'s").removeprefix("’s").split()
        if 0 < len(words) <= _LONGEST_RELATION and all(word.isalpha() for word in words):
            related |= {first, second}
            yield Link(sentence[slice(*first)], " ".join(words), sentence[slice(*second)])
    for span in spans:
        name = sentence[slice(*span)]
        if record.kind == "fact" and record.key:
            yield Link(record.entity, record.key, name)
        elif span not in related and (span[0] > 0 or _IDENTIFIER.search(name)):  # any sentence opens with a capital
            yield Link(record.speaker or record.entity, MENTIONS, name)


def _name_spans(sentence: str) -> list[tuple[int, int]]:
    """Runs of capitalised words, and identifiers such as `customer_42`, `PROJ-7` or an address."""
    spans: list[tuple[int, int]] = []
    for word in _WORD.finditer(sentence):
        if word[0].lower() in STOP_WORDS or not (word[0][0].isupper() or _IDENTIFIER.search(word[0][:LONGEST_NAME])):
            continue
        joins = spans and sentence[spans[-1][1] : word.start()] == " " and word[0].istitle()
        spans.append((spans.pop()[0] if joins else word.start(), word.end()))
    return [(start, end) for start, end in spans if end - start <= LONGEST_NAME]
