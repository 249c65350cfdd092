"""The entity graph: drawing names and relations from a text by rule, and following them from a query."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from itertools import islice, pairwise

from contextengine.core.records import Link, Record
from contextengine.memory.recall.expansion import Expansion
from contextengine.search.analyser import STOP_WORDS, terms
from contextengine.search.excerpts import sentences

MENTIONS = "mentions"
HOPS = 2

_WORD = re.compile(r"\w+(?:[-.@/]\w+)*")
_IDENTIFIER = re.compile(r"[_@/]|[^\W\d]-\d|\w\w\.[^\W\d]{2}")
LONGEST_NAME = 80
_LONGEST_RELATION = 5
MOST_LINKS = 50
_MOST_FOLLOWED = 20


def draw_links(record: Record) -> list[Link]:
    """Two names with a few words between them are related by those words. A name alone belongs to who said it."""
    links = (link for sentence in sentences(record.text) for link in _links_in(sentence, record))
    return list(dict.fromkeys(islice(links, MOST_LINKS)))


def follow(links: Iterable[Link], query: Collection[str]) -> Expansion:
    """The names within reach of those in the query, as terms, each with its share of a walk that starts there.

    The walk divides at every name, so one that is linked to everything says little about any of it.
    """
    neighbours: defaultdict[tuple[str, ...], set[tuple[str, ...]]] = defaultdict(set)
    for link in links:
        subject, target = _node(link.subject), _node(link.object)
        if subject and target and subject != target:
            neighbours[subject].add(target)
            neighbours[target].add(subject)
    frontier = {name: 1.0 for name in neighbours if all(term in query for term in name)}
    seen = set(frontier)
    reached: Expansion = {}
    for _ in range(HOPS):
        step: defaultdict[tuple[str, ...], float] = defaultdict(float)
        for name, share in frontier.items():
            onward = neighbours[name] - seen
            for neighbour in onward:
                step[neighbour] += share / len(onward)
        reached.update(step)
        seen.update(step)
        frontier = {name: share / 2 for name, share in step.items()}
    return dict(sorted(reached.items(), key=lambda item: (-item[1], item[0]))[:_MOST_FOLLOWED])


def names_reached(links: Collection[Link], query: Collection[str]) -> set[str]:
    reached = follow(links, query)
    return {name for link in links for name in (link.subject, link.object) if _node(name) in reached}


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
