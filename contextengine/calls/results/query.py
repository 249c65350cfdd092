"""Searches one document by words."""

import numpy as np

from contextengine.calls.results.document import Document, ResultPassage
from contextengine.search.analyser import terms
from contextengine.search.bm25 import Bm25

_SHARE_OF_BEST = 0.2
_SHORTEST_FRAGMENT = 4


def search(document: Document, query: str) -> list[ResultPassage]:
    """The passages that have the query's words, best first. The query as typed counts too, even inside a word."""
    wanted, phrase = set(terms(query)), query.strip().lower()
    # Stemming changes only a word's end, so most passages can be ruled out without analysing them.
    beginnings = {term: term[: max(len(term) - 2, 1)] for term in wanted}
    passages: list[ResultPassage] = []
    matched: list[list[str]] = []
    for section in document.sections:
        for passage in document.passages(section):
            text = _words(passage)
            folded = text.lower()
            possible = not text.isascii() or any(beginning in folded for beginning in beginnings.values())
            found = [term for term in terms(text) if term in wanted] if possible else []
            if phrase in folded and (found or not wanted or len(phrase) >= _SHORTEST_FRAGMENT):
                found.append(phrase)  # as a term of its own, so that the very words in their order come first
            if found:
                passages.append(passage)
                matched.append(found)
    if not passages:
        return []
    # Only the query's terms were kept, so a passage's length says nothing.
    scores = Bm25(matched, b=0).scores([*sorted(wanted), phrase])
    best = [int(index) for index in np.argsort(-scores, kind="stable")]
    floor = scores[best[0]] * _SHARE_OF_BEST
    return [_focused(passages[i], phrase, matched[i], beginnings) for i in best if scores[i] >= floor]


def _words(passage: ResultPassage) -> str:
    """In JSON, a value is also found by its key, and an escaped line break is not part of the next word."""
    if not passage.path:
        return passage.text
    key = passage.path.rpartition(".")[2].partition("[")[0]
    text = passage.text.replace("\\n", " ") if passage.text.startswith(("{", "[", '"')) else passage.text
    return f"{text} {key}"


def _focused(passage: ResultPassage, phrase: str, found: list[str], beginnings: dict[str, str]) -> ResultPassage:
    sought = phrase if phrase in found else beginnings[max(found, key=len)]
    return passage._replace(focus=max(passage.text.lower().find(sought), 0))
