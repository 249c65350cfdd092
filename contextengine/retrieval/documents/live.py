"""Corpora that are a downstream search tool. Their answers are kept in memory only, for the corpus's TTL."""

import asyncio
import json
import re
import time
from collections.abc import Awaitable, Callable, Iterator
from itertools import islice
from typing import Any

from cachetools import LRUCache

from contextengine.calls.results.budget import whole_results
from contextengine.calls.results.document import parts_of, text_of
from contextengine.core.context import CallContext
from contextengine.core.errors import CallRefused, ContextEngineError
from contextengine.core.events import Events, SettingsChanged
from contextengine.core.payloads import Json, as_object, compact, digest, well_formed
from contextengine.core.redaction import redact
from contextengine.core.tools import result_text
from contextengine.packing.forms import clip
from contextengine.retrieval.documents.corpus import Corpus, UnreadableSource
from contextengine.retrieval.documents.hits import DocumentQuery, PassageHit
from contextengine.retrieval.documents.prose import text_passages
from contextengine.search.analyser import terms
from contextengine.store.documents.passages import Passage

_TEXT_KEYS = ("content", "text", "snippet", "excerpt", "chunk", "page_content", "body", "summary", "description")
_SOURCE_KEYS = ("url", "uri", "link", "href", "source", "path", "document_name", "document_keyword", "file")
_TITLE_KEYS = ("title", "name")
_BETWEEN_HITS = re.compile(r"\n(?:-{5,}|={5,})[ \t]*\n|\n\n(?=Title: )")
_SOURCE_LINE = re.compile(r"^(?:source|url|link): *(\S+) *$", re.IGNORECASE | re.MULTILINE)
_MAX_CHARACTERS = 200_000
_MAX_PASSAGES = 100
_MAX_DEPTH = 5

Found = tuple[str, str, str]
"""Source, title and text."""
Call = Callable[[str, Any, CallContext], Awaitable[Json]]

_ANSWERS_KEPT = 100
_RANK_DECAY = 0.1


def passages_in(result: Json, tool: str) -> list[tuple[str, Passage]]:
    """In the tool's own order. What names no source is cited by the tool's name."""
    structured = result.get("structuredContent")
    found = [hit for hit in _in_json(structured) if hit[0]] or [hit for p in parts_of(result) for hit in _in_part(p)]
    if not found and structured:
        found = list(_in_json(structured)) or [("", "", compact(structured))]
    passages = (
        (clip(_clean(source), 500) or tool, passage)
        for source, title, text in found
        for passage in text_passages(_clean(text), clip(_clean(title), 100), None)
    )
    return list(islice(passages, _MAX_PASSAGES))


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
        for section in () if hits or value in ([], {}) else _BETWEEN_HITS.split(text[:_MAX_CHARACTERS]):
            yield (named[1] if (named := _SOURCE_LINE.search(section)) else ""), "", section


def _in_json(value: Any, depth: int = 0) -> Iterator[Found]:
    if depth > _MAX_DEPTH or not isinstance(value, dict | list):
        return
    if isinstance(value, dict):
        about = {**as_object(value.get("metadata")), **value}
        source, title, text = _first(about, _SOURCE_KEYS), _first(about, _TITLE_KEYS), _first(value, _TEXT_KEYS)
        if (source and (text or title)) or (text and depth):
            yield source, title, text or title
            return
    for part in islice(value.values() if isinstance(value, dict) else value, _MAX_PASSAGES):
        yield from _in_json(part, depth + 1)


def _first(fields: Json, keys: tuple[str, ...]) -> str:
    return next((value for key in keys if isinstance(value := fields.get(key), str) and value.strip()), "")


def _clean(text: str) -> str:
    return redact(well_formed(text[:_MAX_CHARACTERS])).replace("\0", " ")


class SearchTools:
    """Asks the corpora that are downstream tools, and caches their answers."""

    def __init__(self, call: Call, events: Events) -> None:
        self._call = call
        self._answers: LRUCache[str, tuple[float, list[tuple[str, Passage]]]] = LRUCache(_ANSWERS_KEPT)
        events.subscribe(SettingsChanged, lambda _: self._answers.clear())  # the policy may be another now

    async def search(self, corpus: Corpus, query: DocumentQuery, context: CallContext) -> list[PassageHit]:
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
        return await asyncio.to_thread(_scored, corpus, query, cached[1], stale)

    async def _ask(self, tool: str, arguments: Json, context: CallContext) -> list[tuple[str, Passage]]:
        with whole_results():
            result = await self._call(tool, arguments, context.inner())
        if result.get("isError") is True:
            raise UnreadableSource(f"`{tool}` reported an error: {result_text(result)}")
        return await asyncio.to_thread(passages_in, result, tool)


def coverage_score(share: float) -> float:
    """A score from a passage's coverage of the query, by which stored and live passages can be compared."""
    return (1 + share) / 2


def _scored(
    corpus: Corpus, query: DocumentQuery, passages: list[tuple[str, Passage]], stale: str | None
) -> list[PassageHit]:
    hits = []
    for rank, (source, passage) in enumerate(passages):
        share = query.coverage(terms(f"{passage.heading} {passage.text}"))
        hits.append(PassageHit(corpus, source, passage, coverage_score(share) / (1 + _RANK_DECAY * rank), stale))
    return hits
