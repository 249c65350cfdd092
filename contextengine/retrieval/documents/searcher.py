"""One search: refreshes what is due, ranks the stored corpora, and asks the tools that are needed."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from contextengine.core.context import CallContext
from contextengine.models.embedder import Embedder
from contextengine.retrieval.documents.choosing import affinity, stored_candidates, tools_to_ask
from contextengine.retrieval.documents.corpus import EMPTY, Corpus, UnreadableSource
from contextengine.retrieval.documents.feedback import Feedback, Lifts
from contextengine.retrieval.documents.files import Files
from contextengine.retrieval.documents.hits import DocumentQuery, PassageHit
from contextengine.retrieval.documents.index import IndexCache
from contextengine.retrieval.documents.live import SearchTools, credence
from contextengine.retrieval.documents.upkeep import CorpusUpkeep, Refresh
from contextengine.search.analyser import terms
from contextengine.store.database import Database
from contextengine.store.documents.index import PassageIndex

_FAILURES_NAMED = 2


@dataclass
class Findings:
    query: DocumentQuery
    hits: list[PassageHit] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What is missing from the hits, and why."""
    ranking: str = "lexical"
    searched: list[Corpus] = field(default_factory=list)
    """Less those that could not be read at all."""
    changed: list[Corpus] = field(default_factory=list)
    """Those in which a hit's file is no longer as it was indexed."""


class Searcher:
    def __init__(
        self, database: Database, embedder: Embedder, upkeep: CorpusUpkeep, tools: SearchTools, feedback: Feedback
    ) -> None:
        self._database = database
        self._embedder = embedder
        self._upkeep = upkeep
        self._tools = tools
        self._feedback = feedback
        self._indexes = IndexCache(database)

    async def search(self, text: str, corpora: Sequence[Corpus], limit: int, context: CallContext) -> Findings:
        stored = [corpus for corpus in corpora if not corpus.entry.tool]
        await self._upkeep.freshen(stored)
        vector = (await self._embedder.embed_queries([text]))[0] if self._embedder.ready else None
        query = DocumentQuery(text, terms(text), vector)
        lifts = await self._feedback.lifts(query, context.scope.workspace, [corpus.id for corpus in corpora])

        found = await self._search_stored(query, stored, lifts, limit)
        if found.changed:
            await self._upkeep.freshen(found.changed, changed=True)
            found = await self._search_stored(query, stored, lifts, limit)

        shares = (query.share_in(terms(f"{hit.passage.heading} {hit.passage.text}")) for hit in found.hits[:3])
        answered = max(shares, default=0)
        live = [corpus for corpus in corpora if corpus.entry.tool]
        asked = tools_to_ask(live, query, lifts, answered)
        found.hits = [replace(hit, score=hit.score * credence(answered)) for hit in found.hits]
        await asyncio.gather(*(self._search_tool(corpus, found, lifts, context) for corpus in asked))
        found.hits = sorted(found.hits, key=lambda hit: -hit.score)[:limit]
        if unasked := [corpus.name for corpus in live if corpus not in asked]:
            found.notes.append(f"Not asked: {', '.join(unasked)}. Name one as `corpus` to search it.")
        return found

    async def _search_stored(
        self, query: DocumentQuery, corpora: Sequence[Corpus], lifts: Lifts, limit: int
    ) -> Findings:
        if not corpora:
            return Findings(query)
        refreshes = {corpus.id: self._upkeep.latest(corpus) for corpus in corpora}
        model = None if query.vector is None else self._embedder.name
        passages, embedded = await self._indexes.get(frozenset(refreshes), model)
        notes = [note for id, each in refreshes.items() if (note := _what_is_missing(each, id in passages.members))]
        candidates, weaker = await asyncio.to_thread(
            lambda: stored_candidates(
                passages, passages.relevance(query.terms, query.vector, embedded), corpora, query, lifts
            )
        )
        if weaker:
            notes.append(f"Weaker matches are in: {', '.join(corpus.name for corpus in weaker)}.")
        searched = [c for c in corpora if c.id in passages.members or not _has_failed(refreshes[c.id])]
        found = Findings(query, [], notes, "hybrid" if embedded else "lexical", searched)

        chosen = candidates[:limit]
        rows = await PassageIndex(self._database, refreshes.keys()).passages([each.entry.seq for each in chosen])
        stamps = await asyncio.to_thread(
            lambda: [Files(each.corpus).stamp(each.entry.source) if each.corpus.path else "" for each in chosen]
        )
        for (corpus, entry, score), stamp in zip(chosen, stamps, strict=True):
            if entry.seq not in rows:  # replaced since the index was loaded
                continue
            (passage, state), refresh = rows[entry.seq], refreshes[corpus.id]
            stale = refresh.problem or state.problem
            if corpus.path and not refresh.problem and (stamp is None or state.stamp not in (None, stamp)):
                stale = "the file has changed"
                found.changed.append(corpus)
                if stamp is None:
                    continue
            elif corpus.entry.urls and refresh.ended is None and state.is_older(corpus.ttl):
                stale = stale or "it is being fetched again"
            found.hits.append(PassageHit(corpus, entry.source, passage, score, stale))
        return found

    async def _search_tool(self, corpus: Corpus, found: Findings, lifts: Lifts, context: CallContext) -> None:
        try:
            hits = await self._tools.search(corpus, found.query, context)
        except UnreadableSource as error:
            found.notes.append(f"`{corpus.name}` could not be searched: {error}")
            return
        weight = corpus.entry.trust * affinity(corpus, found.query, lifts)
        found.searched.append(corpus)
        found.hits += [
            replace(hit, score=hit.score * weight * lifts.sources.get((corpus.id, hit.source), 1)) for hit in hits
        ]


def _has_failed(refresh: Refresh) -> bool:
    return bool(refresh.problem or refresh.failures)


def _what_is_missing(refresh: Refresh, has_passages: bool) -> str | None:
    name = f"`{refresh.corpus.name}`"
    if refresh.ended is None:
        progress = f" ({refresh.done:,} of {refresh.total:,} sources)" if refresh.total else ""
        return f"{name} is still being indexed{progress}, so passages may be missing. Search again shortly."
    if refresh.problem:
        return f"{name} could not be read: {refresh.problem}."
    if refresh.failures:
        named = "; ".join(f"{source}: {why}" for source, why in list(refresh.failures.items())[:_FAILURES_NAMED])
        return f"{len(refresh.failures):,} source(s) of {name} could not be read ({named})."
    return None if has_passages else f"{name} is empty: {EMPTY}."
