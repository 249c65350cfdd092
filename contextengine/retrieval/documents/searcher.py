"""One search: refreshes what is due, ranks the stored corpora, and asks the tools that are needed."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from contextengine.core.context import CallContext
from contextengine.models.embedder import Embedder
from contextengine.retrieval.documents.answering import answering
from contextengine.retrieval.documents.corpus import EMPTY, Corpus, UnreadableSource
from contextengine.retrieval.documents.feedback import Boosts, Feedback
from contextengine.retrieval.documents.files import Files
from contextengine.retrieval.documents.hits import DocumentQuery, PassageHit
from contextengine.retrieval.documents.index import IndexCache, PassageTerms
from contextengine.retrieval.documents.live import SearchTools, coverage_score
from contextengine.retrieval.documents.unread import REASONS_NAMED, unread_notes
from contextengine.retrieval.documents.upkeep import CorpusUpkeep, Refresh
from contextengine.retrieval.documents.wording import gist, respelled
from contextengine.search.analyser import terms
from contextengine.search.fusion import Scores, best
from contextengine.store.database import Database
from contextengine.store.documents.passages import PassageEntry, PassageIndex

_CANDIDATES = 500
_DESCRIBED = 1.2
_FAR_BEHIND = 0.5
_WELL_ANSWERED = 0.5
# More of what has been shown already is worth less than something new.
_SAME_SECTION = 0.6
_SAME_SOURCE = 0.85
_REASONS_BESIDE_HITS = 2


class Candidate(NamedTuple):
    corpus: Corpus
    entry: PassageEntry
    score: float


def affinity(corpus: Corpus, query: DocumentQuery, boosts: Boosts) -> float:
    """A corpus's score multiplier, from its description and from feedback. At least 1."""
    described = query.coverage(terms(f"{corpus.name} {corpus.entry.description}")) > 0
    return (_DESCRIBED if described else 1) * boosts.corpora.get(corpus.id, 1)


def stored_candidates(
    passages: PassageTerms, relevance: Scores, corpora: Sequence[Corpus], query: DocumentQuery, boosts: Boosts
) -> tuple[list[Candidate], list[Corpus]]:
    """The passages of the chosen corpora, best first, and the corpora that matched too weakly to be chosen."""
    found: list[Candidate] = []
    strengths: dict[str, float] = {}
    for corpus in corpora:
        members = passages.members.get(corpus.id)
        if members is None or not (scores := relevance[members] * affinity(corpus, query, boosts)).any():
            continue
        strengths[corpus.id] = float(scores.max())
        for place in best(scores, _CANDIDATES):
            if scores[place] > 0:
                entry = passages.entries[members[place]]
                weight = corpus.entry.trust * boosts.sources.get((corpus.id, entry.source), 1)
                found.append(Candidate(corpus, entry, float(scores[place]) * weight))
    bar = _FAR_BEHIND * max(strengths.values(), default=0)
    found = _diversified([candidate for candidate in found if strengths[candidate.corpus.id] >= bar])
    return found, [corpus for corpus in corpora if 0 < strengths.get(corpus.id, 0) < bar]


def tools_to_ask(corpora: Sequence[Corpus], query: DocumentQuery, boosts: Boosts, answered: float) -> list[Corpus]:
    """A call is slow and sends the query out, so a described tool is asked only when it is likely to be needed.

    `answered` is how much of the query the best stored passage holds.
    """
    likely = [corpus for corpus in corpora if affinity(corpus, query, boosts) > 1]
    if not likely and answered < _WELL_ANSWERED:
        return list(corpora)
    return [corpus for corpus in corpora if corpus in likely or not corpus.entry.description]


def _diversified(candidates: Sequence[Candidate]) -> list[Candidate]:
    seen: set[tuple[str, ...]] = set()
    varied = []
    for candidate in sorted(candidates, key=lambda candidate: -candidate.score):
        source = (candidate.entry.corpus, candidate.entry.source)
        section = (*source, candidate.entry.heading)
        worth = _SAME_SECTION if section in seen else _SAME_SOURCE if source in seen else 1
        varied.append(candidate._replace(score=candidate.score * worth))
        seen |= {source, section}
    return sorted(varied, key=lambda candidate: -candidate.score)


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
    """Searches stored corpora and search tools, and merges their hits."""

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
        query = await self._query(text, embed=await self._embedder.usable())
        boosts = await self._feedback.boosts(query, context.scope.workspace, [corpus.id for corpus in corpora])

        found = await self._search_current(query, stored, boosts, limit)
        if stored and not found.hits and (words := terms(shorter := gist(text))) and words != query.terms:
            plainer = await self._query(shorter, embed=query.vector is not None)
            found = replace(await self._search_current(plainer, stored, boosts, limit), query=query)

        shares = (query.coverage(terms(f"{hit.passage.heading} {hit.passage.text}")) for hit in found.hits[:3])
        answered = max(shares, default=0)
        live = [corpus for corpus in corpora if corpus.entry.tool]
        asked = tools_to_ask(live, query, boosts, answered)
        found.hits = [replace(hit, score=hit.score * coverage_score(answered)) for hit in found.hits]
        await asyncio.gather(*(self._search_tool(corpus, found, boosts, context) for corpus in asked))
        sure = [hit for hit in found.hits if not hit.is_doubtful]
        found.hits = sorted(sure or found.hits, key=lambda hit: -hit.score)[:limit]
        for refresh in map(self._upkeep.latest, stored):  # the answer may be in one of these
            skipped, reasons = ({}, _REASONS_BESIDE_HITS) if sure else (refresh.skipped, REASONS_NAMED)
            if refresh.failures or skipped:
                name = refresh.corpus.name
                found.notes += await asyncio.to_thread(unread_notes, name, refresh.failures, skipped, reasons)
        if unasked := [corpus.name for corpus in live if corpus not in asked]:
            found.notes.append(f"Not asked: {', '.join(unasked)}. Name one as `corpus` to search it.")
        return found

    async def _query(self, text: str, *, embed: bool) -> DocumentQuery:
        return DocumentQuery(text, terms(text), (await self._embedder.embed_queries([text]))[0] if embed else None)

    async def _search_current(
        self, query: DocumentQuery, corpora: Sequence[Corpus], boosts: Boosts, limit: int
    ) -> Findings:
        found = await self._search_stored(query, corpora, boosts, limit)
        if not found.changed:
            return found
        await self._upkeep.freshen(found.changed, changed=True)
        return await self._search_stored(query, corpora, boosts, limit)

    async def _search_stored(
        self, query: DocumentQuery, corpora: Sequence[Corpus], boosts: Boosts, limit: int
    ) -> Findings:
        if not corpora:
            return Findings(query)
        refreshes = {corpus.id: self._upkeep.latest(corpus) for corpus in corpora}
        model = None if query.vector is None else self._embedder.name
        passages, embedded = await self._indexes.get(frozenset(refreshes), model)
        notes = [note for id, each in refreshes.items() if (note := _what_is_missing(each, id in passages.members))]

        def ranked() -> tuple[list[Candidate], list[Corpus]]:
            asked = respelled(query, passages)
            if not (answers := answering(passages, asked, embedded)).any():
                return [], []
            relevance = passages.relevance(asked.terms, query.vector, embedded) * answers
            return stored_candidates(passages, relevance, corpora, query, boosts)

        candidates, weaker = await asyncio.to_thread(ranked)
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

    async def _search_tool(self, corpus: Corpus, found: Findings, boosts: Boosts, context: CallContext) -> None:
        try:
            hits = await self._tools.search(corpus, found.query, context, found.notes.append)
        except UnreadableSource as error:
            found.notes.append(f"`{corpus.name}` could not be searched: {error}")
            return
        weight = corpus.entry.trust * affinity(corpus, found.query, boosts)
        found.searched.append(corpus)
        for hit in hits:
            boost = boosts.sources.get((corpus.id, hit.source), 1)  # a source that has helped is not in doubt
            found.hits.append(
                replace(hit, score=hit.score * weight * boost, is_doubtful=hit.is_doubtful and boost == 1)
            )


def _has_failed(refresh: Refresh) -> bool:
    return bool(refresh.problem or refresh.failures)


def _what_is_missing(refresh: Refresh, has_passages: bool) -> str | None:
    name = f"`{refresh.corpus.name}`"
    if refresh.ended is None:
        progress = f" ({refresh.done:,} of {refresh.total:,} sources)" if refresh.total else ""
        return f"{name} is still being indexed{progress}, so passages may be missing. Search again shortly."
    if refresh.problem:
        return f"{name} could not be read: {refresh.problem}."
    return None if has_passages or refresh.failures else f"{name} is empty: {EMPTY}."
