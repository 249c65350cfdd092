"""Corpora that are a downstream search tool. Their answers are kept in memory only, for the corpus's TTL."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from contextengine.calls.results.budget import whole_results
from contextengine.core.context import CallContext
from contextengine.core.errors import CallRefused, ContextEngineError
from contextengine.core.events import Events, SettingsChanged
from contextengine.core.payloads import Json, digest
from contextengine.core.redaction import redact
from contextengine.core.tools import result_text
from contextengine.packing.forms import clip
from contextengine.retrieval.documents.corpus import Corpus, UnreadableSource
from contextengine.retrieval.documents.hits import DocumentQuery, PassageHit
from contextengine.search.analyser import terms
from contextengine.store.documents.passages import Passage

Call = Callable[[str, Any, CallContext], Awaitable[Json]]

_ANSWERS_KEPT = 100
_RANK_DECAY = 0.1


class SearchTools:
    def __init__(self, call: Call, events: Events) -> None:
        self._call = call
        self._answers: dict[str, tuple[float, list[tuple[str, Passage]]]] = {}
        events.subscribe(SettingsChanged, lambda _: self._answers.clear())  # the policy may be another now

    async def search(self, corpus: Corpus, query: DocumentQuery, context: CallContext) -> list[PassageHit]:
        """Raises `Unreadable` if the tool fails and has never answered this query."""
        arguments = {**corpus.entry.arguments, corpus.entry.query_argument or "query": query.text}
        key = digest([corpus.id, arguments, context.scope.workspace, context.scope.role, context.read_only])
        kept, stale = self._answers.get(key), None
        if kept is None or time.monotonic() - kept[0] >= corpus.ttl:
            try:
                passages = await self._ask(corpus.entry.tool or "", arguments, context)
            except ContextEngineError as error:
                stale = clip(redact(str(error)), 400)
                if kept is None or isinstance(error, CallRefused):
                    raise UnreadableSource(stale) from error
            else:
                self._answers.pop(key, None)
                kept = self._answers[key] = (time.monotonic(), passages)
                if len(self._answers) > _ANSWERS_KEPT:
                    del self._answers[next(iter(self._answers))]
        assert kept
        return await asyncio.to_thread(_scored, corpus, query, kept[1], stale)

    async def _ask(self, tool: str, arguments: Json, context: CallContext) -> list[tuple[str, Passage]]:
        with whole_results():
            result = await self._call(tool, arguments, context.inner())
        if result.get("isError") is True:
            raise UnreadableSource(f"`{tool}` reported an error: {result_text(result)}")
        return await asyncio.to_thread(_read, result, tool)


def credence(share: float) -> float:
    """Stored and live passages have scores that cannot be compared, so they meet by their share of the query."""
    return (1 + share) / 2


def _read(result: Json, tool: str) -> list[tuple[str, Passage]]:
    from contextengine.retrieval.documents.answers import passages_in

    return passages_in(result, tool)


def _scored(
    corpus: Corpus, query: DocumentQuery, passages: list[tuple[str, Passage]], stale: str | None
) -> list[PassageHit]:
    hits = []
    for rank, (source, passage) in enumerate(passages):
        share = query.share_in(terms(f"{passage.heading} {passage.text}"))
        hits.append(PassageHit(corpus, source, passage, credence(share) / (1 + _RANK_DECAY * rank), stale))
    return hits
