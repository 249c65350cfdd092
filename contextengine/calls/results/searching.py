"""Finds a result's passages by their words."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from contextengine.calls.results.document import COLOUR_CODE, Document, ResultPassage
from contextengine.core.background import checkpoint
from contextengine.search.analyser import terms
from contextengine.search.bm25 import Bm25, idf

_SHARE_OF_BEST = 0.2
_SHORTEST_FRAGMENT = 4
_MOST_WORDS_KEPT = 100_000
_RARE_PASSAGES = 5
_RARE_SHARE = 0.002


class Matches(NamedTuple):
    """What a query found."""

    passages: list[ResultPassage]
    """Best first."""
    total: int
    """Also of those that are not among `passages`."""
    as_typed: int
    """How many of them hold the query just as it was typed."""


class _WantedTerms(dict[str, tuple[str, ...]]):
    """For each word between spaces, the wanted terms that it has. A result repeats its words, so each is read once."""

    def __init__(self, wanted: Collection[str]) -> None:
        self._wanted = wanted
        # Stemming changes only a word's end, so most words can be ruled out without analysing them.
        self.beginnings = re.compile("|".join(re.escape(term[: max(len(term) - 2, 1)]) for term in sorted(wanted)))

    def __missing__(self, word: str) -> tuple[str, ...]:
        if len(self) > _MOST_WORDS_KEPT:
            self.clear()
        possible = not word.isascii() or self.beginnings.search(word.lower())
        found = self[word] = tuple(t for t in terms(COLOUR_CODE.sub("", word)) if t in self._wanted) if possible else ()
        return found

    def of(self, passage: ResultPassage) -> tuple[str, ...]:
        checkpoint()
        return tuple(chain.from_iterable(map(self.__getitem__, _words(passage).split())))

    def focused(self, passage: ResultPassage, term: str) -> ResultPassage:
        return passage._replace(focus=max(passage.text.lower().find(term[: max(len(term) - 2, 1)]), 0))


def search(document: Document, query: str, most: int) -> Matches:
    """The `most` best passages that have the query's words. The query as typed counts too."""
    wanted, phrase = set(terms(query)), query.strip().lower()
    held = _WantedTerms(wanted)
    whole_phrase = re.compile(rf"(?<!\w){re.escape(phrase)}(?!\w)")
    passages: list[ResultPassage] = []
    matched: list[tuple[str, ...]] = []
    alike: dict[tuple[str, ...], tuple[str, ...]] = {}
    for section in document.sections:
        for passage in document.passages(section):
            found, folded = held.of(passage), passage.text.lower()
            # As terms of their own, so that the very words in their order come first, even inside a word.
            if phrase in folded and (found or not wanted or len(phrase) >= _SHORTEST_FRAGMENT):
                found += (" within", " whole") if whole_phrase.search(folded) else (" within",)
            if found:
                passages.append(passage)
                matched.append(alike.setdefault(found, found))
    if not passages:
        return Matches([], 0, 0)
    # Only the query's terms were kept, so a passage's length says nothing.
    scores = Bm25(matched, b=0).scores([*sorted(wanted), " within", " whole"])
    total = int(np.count_nonzero(scores >= scores.max() * _SHARE_OF_BEST))
    best = [
        held.focused(passages[at], f"{phrase}  " if " within" in matched[at] else max(matched[at], key=len))
        for at in np.argsort(-scores, kind="stable")[: min(most, total)]
    ]
    return Matches(best, total, sum(" whole" in found for found in matched))


def rare_matches(passages: Iterable[ResultPassage], need: Collection[str]) -> list[ResultPassage]:
    """The passages that have a term of the need which few others have, best first. A common term points nowhere."""
    held, size = _WantedTerms(need), 0
    holders: Counter[str] = Counter()
    candidates: list[tuple[ResultPassage, set[str]]] = []
    for size, passage in enumerate(passages, 1):  # noqa: B007
        if found := set(held.of(passage)):
            holders.update(found)
            if any(holders[term] <= _RARE_PASSAGES for term in found):
                candidates.append((passage, found))
    most = max(_RARE_PASSAGES, _RARE_SHARE * size)

    def scored() -> Iterator[tuple[float, ResultPassage]]:
        for passage, found in candidates:
            if holders[rarest := min(sorted(found), key=holders.__getitem__)] <= most:
                yield sum(float(idf(size, holders[term])) for term in found), held.focused(passage, rarest)

    ranked = sorted(scored(), key=lambda pair: -pair[0])
    return [passage for score, passage in ranked if score >= 0.6 * ranked[0][0]]


def _words(passage: ResultPassage) -> str:
    """In JSON, a value is also found by its key, and an escaped line break is not part of the next word."""
    if not passage.path:
        return passage.text
    key = passage.path.partition(" offset ")[0].rpartition(".")[2].partition("[")[0]
    text = passage.text.replace("\\n", " ").replace(",", " ") if passage.text[:1] in '{["' else passage.text
    return f"{text} {key}"
