"""Corpora that are a downstream search tool. Their answers are kept in memory only, for the corpus's TTL."""

import asyncio
import json
import re
import time
from collections.abc import Awaitable, Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from cachetools import LRUCache

from contextengine.calls.results.budget import whole_results
from contextengine.calls.results.document import parts_of, text_of
from contextengine.core.context import CallContext
from contextengine.core.errors import CallRefused, ContextEngineError
from contextengine.core.events import Events, SettingsChanged
from contextengine.core.payloads import MAX_NESTING, Json, as_object, compact, digest, well_formed
from contextengine.core.redaction import redact
from contextengine.core.tools import result_text
from contextengine.models.embedder import Embedder
from contextengine.packing.forms import clip
from contextengine.retrieval.documents.answering import answering
from contextengine.retrieval.documents.corpus import Corpus, Omit, UnreadableSource
from contextengine.retrieval.documents.hits import DocumentQuery, PassageHit
from contextengine.retrieval.documents.index import PassageTerms, PassageVectors
from contextengine.retrieval.documents.prose import HEADING_CHARACTERS, text_passages
from contextengine.retrieval.documents.wording import respelled
from contextengine.search.analyser import terms
from contextengine.search.excerpts import excerpt
from contextengine.store.documents.passages import Passage

_TEXT_KEYS = ("content", "text", "snippet", "excerpt", "chunk", "page_content", "body", "summary", "description")
_SOURCE_KEYS = ("url", "uri", "link", "href", "source", "path", "document_name", "document_keyword", "file")
_TITLE_KEYS = ("title", "name")
_BETWEEN_HITS = re.compile(r"\n(?:-{5,}|={5,})[ \t]*\n|\n\n(?=Title: )")
_SOURCE_LINE = re.compile(r"^(?:source|url|link): *(\S+) *$", re.IGNORECASE | re.MULTILINE)
_MAX_PASSAGES = 500
_MOST_EMBEDDED = 20
_EMBEDDED_CHARACTERS = 500

Found = tuple[str, str, str]
"""Source, title and text."""
Call = Callable[[str, Any, CallContext], Awaitable[Json]]

_ANSWERS_KEPT = 100
_RANK_DECAY = 0.1


def passages_in(result: Json, tool: str) -> list[tuple[str, Passage]]:
    """In the tool's own order, up to one past the limit. What names no source is cited by the tool's name."""
    structured = result.get("structuredContent")
    found = [hit for hit in _in_json(structured) if hit[0]] or [hit for p in parts_of(result) for hit in _in_part(p)]
    if not found and structured:
        found = list(_in_json(structured)) or [("", "", compact(structured))]
    passages = (
        (clip(_clean(source), 500) or tool, passage)
        for source, title, text in found
        for passage in text_passages(_clean(text), clip(_clean(title), HEADING_CHARACTERS), None)
    )
    return list(islice(passages, _MAX_PASSAGES + 1))


def _in_part(part: Any) -> Iterator[Found]:
    text, fields = text_of(part), as_object(part)
    if fields.get("type") == "resource_link":
        yield _first(fields, ("uri",)), _first(fields, _TITLE_KEYS), _first(fields, ("description", *_TITLE_KEYS))
    elif text and fields.get("type") == "resource":
        yield _first(as_object(fields["resource"]), ("uri",)), "", text
    elif text:
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            value = None
        hits = list(_in_json(value))
        yield from hits
        for section in () if hits or value in ([], {}) else _BETWEEN_HITS.split(text):
            yield (named[1] if (named := _SOURCE_LINE.search(section)) else ""), "", section


def _in_json(value: Any, depth: int = 0) -> Iterator[Found]:
    if depth > MAX_NESTING or not isinstance(value, dict | list):
        return
    if isinstance(value, dict):
        about = {**as_object(value.get("metadata")), **value}
        source, title, text = _first(about, _SOURCE_KEYS), _first(about, _TITLE_KEYS), _first(value, _TEXT_KEYS)
        if (source and (text or title)) or (text and depth):
            yield source, title, text or title
            return
    for part in value.values() if isinstance(value, dict) else value:
        yield from _in_json(part, depth + 1)


def _first(fields: Json, keys: tuple[str, ...]) -> str:
    return next((value for key in keys if isinstance(value := fields.get(key), str) and value.strip()), "")


def _clean(text: str) -> str:
    return redact(well_formed(text)).replace("\0", " ")


class SearchTools:
    """Asks the corpora that are downstream tools, and caches their answers."""

    def __init__(self, call: Call, events: Events, embedder: Embedder) -> None:
        self._embedder = embedder
        self._call = call
        self._answers: LRUCache[str, tuple[float, list[tuple[str, Passage]]]] = LRUCache(_ANSWERS_KEPT)
        events.subscribe(SettingsChanged, lambda _: self._answers.clear())  # the policy may be another now

    async def search(self, corpus: Corpus, query: DocumentQuery, context: CallContext, omit: Omit) -> list[PassageHit]:
        """Raises UnreadableSource if the tool fails and has never answered this query."""
        arguments = {**corpus.entry.arguments, corpus.entry.query_argument or "query": query.text}
        key = digest([corpus.id, arguments, context.scope.workspace, context.scope.role, context.read_only])
        cached, stale = self._answers.get(key), None
        if cached is None or time.monotonic() - cached[0] >= corpus.ttl:
            try:
                passages = await self._ask(corpus.entry.tool or "", arguments, context)
            except ContextEngineError as error:
                stale = clip(redact(str(error)), 400)
                if cached is None or isinstance(error, CallRefused):
                    raise UnreadableSource(stale) from error
            else:
                cached = self._answers[key] = (time.monotonic(), passages)
        assert cached
        if len(cached[1]) > _MAX_PASSAGES:
            omit(f"Only the first {_MAX_PASSAGES} passages of the answer of `{corpus.name}` were read.")
        return await asyncio.to_thread(self._judged, corpus, query, cached[1][:_MAX_PASSAGES], stale)

    def _judged(
        self, corpus: Corpus, query: DocumentQuery, passages: list[tuple[str, Passage]], stale: str | None
    ) -> list[PassageHit]:
        """Those that answer. The tool may have matched by meaning, so words alone only put its hits in doubt."""
        texts = [f"{passage.heading} {passage.text}" for _, passage in passages]
        index, embedded = PassageTerms([(0, "", "", "", " ".join(terms(text))) for text in texts]), None
        if texts and query.vector is not None:
            parts = [excerpt(text, query.terms, _EMBEDDED_CHARACTERS) for text in texts[:_MOST_EMBEDDED]]
            embedded = PassageVectors(np.arange(len(parts)), np.stack([self._embedder.embed_now(p) for p in parts]))
        answers = answering(index, respelled(query, index), embedded, preselected=True)
        in_doubt = embedded is None and not answers.any()
        hits: list[PassageHit] = []
        for position in np.flatnonzero(answers | in_doubt):
            score = coverage_score(query.coverage(index.terms[position])) / (1 + _RANK_DECAY * len(hits))
            hits.append(PassageHit(corpus, *passages[position], score, stale, in_doubt))
        return hits

    async def _ask(self, tool: str, arguments: Json, context: CallContext) -> list[tuple[str, Passage]]:
        with whole_results():
            result = await self._call(tool, arguments, context.inner())
        if result.get("isError") is True:
            raise UnreadableSource(f"`{tool}` reported an error: {result_text(result)}")
        return await asyncio.to_thread(passages_in, result, tool)


def coverage_score(share: float) -> float:
    """A score from a passage's coverage of the query, by which stored and live passages can be compared."""
    return (1 + share) / 2
