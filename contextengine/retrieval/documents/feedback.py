"""Learns which corpora and sources answered which queries, and says what that means for a new query."""

import asyncio
import re
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from contextengine.core.context import CallContext
from contextengine.core.payloads import well_formed
from contextengine.core.redaction import redact
from contextengine.core.scope import Scope
from contextengine.retrieval.documents.hits import DocumentQuery, PassageHit
from contextengine.search.analyser import terms
from contextengine.search.vectors import cosines, packed, unpacked
from contextengine.store.database import Database
from contextengine.store.documents.uses import PassageUse, PassageUses

Place = tuple[str, str]
"""A corpus's id, and a source in it."""

_SEARCHES_KEPT = 200
_SEARCH_SECONDS = 3600.0
_QUERY_CHARACTERS = 500
# From "begins to count" to "the same question", as the cosine of vectors and of sets of words.
_ALIKE_IN_MEANING = (0.4, 0.9)
_ALIKE_IN_WORDS = (0.2, 0.8)
_CORPUS_BOOST = 0.5
_SOURCE_BOOST = 1.0
_SMOOTHING = 0.5
_LINES_OR_PAGE = re.compile(r":\d+(?:-\d+)?$|#page=\d+$")


@dataclass(frozen=True)
class Boosts:
    """Score multipliers learned from feedback. They are capped, so that a better match can still win."""

    corpora: dict[str, float] = field(default_factory=dict)
    sources: dict[Place, float] = field(default_factory=dict)


@dataclass
class _Search:
    scope: Scope
    connection: str
    query: DocumentQuery
    shown: dict[Place, str]
    """With the corpus's name."""
    when: float = field(default_factory=time.time)
    credited: set[Place] = field(default_factory=set)


class Feedback:
    """Records which passages were useful, and boosts their sources in similar searches."""

    def __init__(self, database: Database, model: str) -> None:
        self._uses = PassageUses(database)
        self._model = model
        self._searches: deque[_Search] = deque(maxlen=_SEARCHES_KEPT)

    def shown(self, query: DocumentQuery, hits: Iterable[PassageHit], context: CallContext) -> None:
        places = {(hit.corpus.id, hit.source): hit.corpus.name for hit in hits}
        self._searches.append(_Search(context.scope, context.connection.id, query, places))

    async def useful(self, names: Iterable[str], context: CallContext) -> list[str]:
        """Takes citations or sources. Returns those that no recent search showed."""

        def is_named(name: str) -> Callable[[str, str], bool]:
            bare = name.strip().removeprefix("[").removesuffix("]")
            spellings = {name, bare, _LINES_OR_PAGE.sub("", bare)}
            return lambda corpus, source: source in spellings or f"{corpus}:{source}" in spellings

        return [name for name in names if not await self._credit(is_named(name), context, every_search=False)]

    async def cited(self, answer: str, context: CallContext) -> int:
        def is_cited(corpus: str, source: str) -> bool:
            whole = rf"(?<![\w/.:-])(?:{re.escape(corpus)}:)?{re.escape(source)}(?![\w/-]|\.\w)"
            return source in answer and re.search(whole, answer) is not None

        return await self._credit(is_cited, context, every_search=True)

    async def boosts(self, query: DocumentQuery, workspace: str, corpus_ids: Collection[str]) -> Boosts:
        uses = await self._uses.of(workspace, corpus_ids, self._model)
        return await asyncio.to_thread(_boosts, query, uses) if uses else Boosts()

    async def _credit(self, meant: Callable[[str, str], bool], context: CallContext, *, every_search: bool) -> int:
        """A source is credited to the latest search that showed it, and once. Returns how many were found."""
        recent = [s for s in self._searches if s.scope == context.scope and time.time() - s.when < _SEARCH_SECONDS]
        found: set[Place] = set()
        uses = []
        # The caller's own come first. A stateless client has none, since each of its requests stands alone.
        for search in sorted(recent, key=lambda s: s.connection == context.connection.id)[::-1]:
            places = {place for place, corpus in search.shown.items() if meant(corpus, place[1])} - found
            uses += [_use(search, place) for place in places - search.credited]
            search.credited |= places
            found |= places
            if found and not every_search:
                break
        if uses:
            await self._uses.add(context.scope, uses, self._model)
        return len(found)


def _use(search: _Search, place: Place) -> PassageUse:
    text = well_formed(redact(search.query.text)[:_QUERY_CHARACTERS]).replace("\0", " ")
    vector = search.query.vector
    return PassageUse(text, *place, search.when, None if vector is None else packed(vector))


def _boosts(query: DocumentQuery, uses: Sequence[PassageUse]) -> Boosts:
    similarity = {text: _similarity(query, text, vector) for text, vector in {u.query: u.vector for u in uses}.items()}
    by_source: dict[Place, float] = {}
    by_corpus: dict[str, float] = {}
    for use in uses:
        if alike := similarity[use.query]:
            # A corpus answers a whole subject, and a source only questions that are nearly the same.
            by_corpus[use.corpus] = by_corpus.get(use.corpus, 0) + alike * use.times
            by_source[use.corpus, use.source] = by_source.get((use.corpus, use.source), 0) + alike**3 * use.times
    everywhere = sum(by_corpus.values()) + _SMOOTHING
    return Boosts(
        {corpus: 1 + _CORPUS_BOOST * weight / everywhere for corpus, weight in by_corpus.items()},
        {place: 1 + _SOURCE_BOOST * weight / (weight + _SMOOTHING) for place, weight in by_source.items()},
    )


def _similarity(query: DocumentQuery, text: str, vector: bytes | None) -> float:
    if query.vector is not None and vector:
        return float(np.interp(cosines(query.vector, unpacked([vector]))[0], _ALIKE_IN_MEANING, (0, 1)))
    ours, theirs = set(query.terms), set(terms(text))
    return float(np.interp(len(ours & theirs) / (max(len(ours) * len(theirs), 1) ** 0.5), _ALIKE_IN_WORDS, (0, 1)))
