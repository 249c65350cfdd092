"""Finding records: by a query, or as an entity's current state."""

import asyncio
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from contextengine.core.blocks import Block, Pack
from contextengine.core.records import MESSAGE, USER, Record
from contextengine.core.scope import Scope
from contextengine.core.trace import record_pack, record_tokens, span
from contextengine.memory.projects import names_of
from contextengine.memory.recall.entity_index import EntityIndex
from contextengine.memory.recall.expansion import asks_of_the_past, expand
from contextengine.memory.recall.graph import HOPS, follow
from contextengine.memory.recall.index_cache import Histories, IndexCache, Indexes
from contextengine.memory.recall.notes import NOTE_WEIGHTS, NoteWeights, on_the_subject, word_overlap
from contextengine.memory.recall.ranking import RecallQuery, rank, without_speakers
from contextengine.memory.recall.rendering import Hit, block
from contextengine.memory.recall.searched import Mask, Searched
from contextengine.memory.recall.summaries import without_superseded
from contextengine.memory.versions import Versions
from contextengine.models.embedder import Embedder
from contextengine.models.tokens import Tokenizer
from contextengine.packing.forms import clip
from contextengine.packing.packer import pack_text
from contextengine.search.analyser import terms
from contextengine.search.vectors import Vectors
from contextengine.store.records.queries import Records, RecordStore, Standing

_MOST_TERMS = 500
_QUERY_CHARACTERS = 10_000
_PLAIN_NAME = re.compile(r"\w+(?:[-.@:/]\w+)*")
_KIND_ORDER = {"fact": 2, "summary": 1}
_SPARE = 5  # rows, for those that turn out to repeat another


@dataclass(frozen=True)
class Recalled:
    """`records` are exactly those in `text`, best first."""

    text: str
    records: list[Record] = field(default_factory=list)

    def __str__(self) -> str:
        return self.text


class Tiers(NamedTuple):
    """Which records a search takes in, beside the current and warm ones."""

    cold: bool = False
    superseded: bool = False
    messages: Collection[str] | None = None
    """The only stored messages and evidence that may be found; None is all."""

    def of(self, indexes: Sequence[EntityIndex], histories: Histories) -> Searched:
        def admits(index: EntityIndex) -> Mask:
            admitted = np.ones(len(index.ids), bool) if self.cold else ~index.columns["cold"]
            if self.messages is not None:
                allowed = np.zeros(len(index.ids), bool)
                allowed[index.rows(self.messages)] = True
                admitted &= allowed | ~index.columns["is_transcript"]
            if not self.superseded:
                admitted[histories.outdated[index.entity]] = False
            return admitted

        return Searched(indexes, admits)


Scorer = Callable[[Sequence[EntityIndex], Histories, Vectors | None], dict[str, float]]
"""From the indexes and the query's vector to the ids to show, best first. It runs in a thread."""


class RecordFinder:
    """Finds the entities that a recall searches, has their records ranked, and reads the best."""

    def __init__(self, store: RecordStore, embedder: Embedder) -> None:
        self._store = store
        self._embedder = embedder
        self.cache = IndexCache(store, embedder.name)

    async def search(
        self,
        scope: Scope,
        indexes: Indexes,
        text: str,
        limit: int,
        *,
        deep: bool,
        messages: Collection[str] | None = None,
    ) -> list[Hit]:
        """`messages` are the only stored messages and evidence that may be found; None is all."""
        text = text[:_QUERY_CHARACTERS]

        def score(found: Sequence[EntityIndex], histories: Histories, vector: Vectors | None) -> dict[str, float]:
            return ranked(found, histories, text, vector, limit + _SPARE, Tiers(deep, deep, messages))

        return _each_once(await self.scored(scope, indexes, text, score))[:limit]

    async def similar_notes(self, scope: Scope, indexes: Indexes, text: str, most: int) -> list[Record]:
        """The current notes that seem to be on the text's subject, closest first."""

        def score(found: Sequence[EntityIndex], histories: Histories, vector: Vectors | None) -> dict[str, float]:
            rows = Tiers(cold=True, messages=()).of(found, histories)
            wanted = _query_terms(text)
            similar = {rows.id(row): points for row, points in on_the_subject(rows, wanted, vector, most + 4 * _SPARE)}
            return dict([pair for pair in similar.items() if not histories.versions.superseded(pair[0])][:most])

        return [hit.record for hit in await self.scored(scope, indexes, text, score, is_note=True)]

    async def scored(
        self, scope: Scope, indexes: Indexes, text: str, score: Scorer, *, is_note: bool = False
    ) -> list[Hit]:
        """The records that `score` chooses for the text. A new note's vector is kept, to be stored with it."""
        if indexes.are_empty:
            return []
        await self._embedder.usable()

        def run() -> tuple[dict[str, float], Versions]:
            with indexes.locked() as (found, histories):
                vector = None
                if self._embedder.ready:
                    speakers = [name for index in found for name in index.speakers if name]
                    vector = self._embedder.embed_now(
                        text if is_note else without_speakers(text, speakers), keep=is_note
                    )
                return score(found, histories, vector), histories.versions

        scores, versions = await asyncio.to_thread(run)
        return await self._store.read(scope, lambda records: hits(records, scores, versions)) if scores else []

    async def state(
        self, scope: Scope, entities: Sequence[str], limit: int, *, deep: bool, inbox: bool
    ) -> tuple[list[Hit], int]:
        """The first handoffs, pins, facts and notes, and how many are left out. `inbox` adds all open handoffs."""

        async def read(records: Records) -> tuple[list[Hit], int]:
            versions = Versions(stated := await records.versions(entities))
            replaced = sum(len(version.replaces) for version in stated)
            rows: list[Standing] = []
            total = 0
            for entity in entities:
                some, count = await records.foremost(entity, limit + replaced + len(stated), deep=deep)
                current = [row for row in some if not versions.superseded(row.id)]
                rows, total = rows + current, total + count - len(some) + len(current)
            handoffs = [
                handoff.id
                for handoff in reversed(await records.find(kind="handoff", cold=False))
                if not handoff.details.get("accepted")
                and (handoff.entity in entities or (inbox and scope.role in (None, handoff.details["to"])))
            ]
            ids = [*handoffs, *(row.id for row in sorted(rows, key=_importance, reverse=True))]
            scores = {id: 1 / place for place, id in enumerate(ids[:limit], 1)}
            return await hits(records, scores, versions), len(handoffs) + total - len(scores)

        return await self._store.read(scope, read)

    async def entities_for(self, scope: Scope, entity: str, home: str) -> list[str]:
        """The given entity, or else the project and the user, each under all its names."""
        return await self._store.read(scope, lambda records: _defaults(records, entity, home))

    async def indexes_for(self, scope: Scope, entity: str, home: str, query: str) -> Indexes:
        """Of those entities and, if none was given, of the ones that the query names or leads to."""
        words = [] if entity else _PLAIN_NAME.findall(query[:_QUERY_CHARACTERS])[:_MOST_TERMS]
        names = {" ".join(words[start : start + size]) for size in (1, 2, 3) for start in range(len(words))}
        wanted = set(terms(" ".join(words)))
        entities: set[str] = set()

        async def named(records: Records) -> set[str]:
            spellings = {case(name) for name in names for case in (str, str.lower, str.title)}
            return {*(entities or await _defaults(records, entity, home)), *await records.known(spellings)}

        def reached() -> set[str]:
            with indexes.locked() as (found, _):
                graphs = [(index.graph, np.ones(len(index.ids), bool)) for index in found]
                return {
                    name for node in follow(graphs, wanted) for g, _ in graphs for name in g.spellings.get(node, ())
                }

        indexes = await self.cache.current(scope, named)
        for _ in range(HOPS if wanted else 0):
            if (
                entities == set(indexes.entities)
                or indexes.are_empty
                or not (names := await asyncio.to_thread(reached))
            ):
                break
            entities = set(indexes.entities)
            indexes = await self.cache.current(scope, named)
        return indexes

    async def similar_names(self, scope: Scope, entity: str) -> list[str]:
        """For a name that has no records: those that differ from it only in case, spaces or punctuation."""

        def letters(name: str) -> str:
            return "".join(filter(str.isalnum, name.casefold()))

        async with self._store.reading(scope) as records:
            if await records.known([entity]):
                return []
            return [name for name in await records.entities() if letters(name) == letters(entity)]


def ranked(
    indexes: Sequence[EntityIndex],
    histories: Histories,
    text: str,
    vector: Vectors | None,
    limit: int,
    tiers: Tiers,
    weights: NoteWeights = NOTE_WEIGHTS,
) -> dict[str, float]:
    """The best records' ids. It takes in the cold tier if a record there has more of the words than any warm one."""
    wanted, past = _query_terms(text), asks_of_the_past(text)
    tiers = tiers._replace(superseded=tiers.superseded or past)
    if not tiers.cold and any(index.columns["cold"].any() for index in indexes):
        both = tiers._replace(cold=True).of(indexes, histories)
        shared = word_overlap(both, wanted)[1]
        tiers = tiers._replace(cold=shared[both["cold"]].max(initial=0) > shared[~both["cold"]].max(initial=0))
    rows = tiers.of(indexes, histories)
    linked = follow([(index.graph, admitted) for index, admitted in rows.admitted()], set(wanted))
    best = rank(rows, RecallQuery(text, wanted, expand(text, wanted), linked, vector, past), limit, weights)
    return {rows.id(row): score for row, score in best} if tiers.superseded else current_records(rows, best, histories)


def current_records(rows: Searched, best: Iterable[tuple[int, float]], histories: Histories) -> dict[str, float]:
    """The rows' ids, with a replaced note or a disputed value leading to the current record."""
    scores: dict[str, float] = {}
    for row, score in best:
        scores.setdefault(histories.versions.latest(rows.id(row)), score)
    return scores


def _query_terms(text: str) -> list[str]:
    return list(dict.fromkeys(terms(text[:_QUERY_CHARACTERS])))[:_MOST_TERMS]


async def _defaults(records: Records, entity: str, home: str) -> list[str]:
    return sorted({name for given in ([entity] if entity else {home, USER}) for name in await names_of(records, given)})


async def hits(records: Records, scores: dict[str, float], versions: Versions) -> list[Hit]:
    rivals = {id: [rival.id for rival in versions.rivals(id)] for id in scores}
    ids = [*scores, *(rival for some in rivals.values() for rival in some)]
    found = {record.id: versions.numbered(record) for record in await records.get(ids)}
    for summary in [record for record in found.values() if record.kind == "summary"]:
        found[summary.id] = replace(summary, text=await without_superseded(records, summary, versions))
    return [
        Hit(found[id], score, tuple(found[rival] for rival in rivals[id] if rival in found), versions.superseded(id))
        for id, score in scores.items()
        if id in found and not found[id].expired and found[id].text
    ]


def _each_once(found: Sequence[Hit]) -> list[Hit]:
    """A conversation's message gives way to the event that write-back made of its turn."""
    events = [hit for hit in found if hit.record.kind == "event"]

    def turn_of(hit: Hit) -> Hit:
        record = hit.record
        if record.kind != MESSAGE:
            return hit
        said = f"{(record.speaker or '').title()}: {' '.join(record.text.split())}"
        return next((replace(e, score=hit.score) for e in events if said in e.record.text.split("\n")), hit)

    once: dict[str, Hit] = {}
    for hit in map(turn_of, found):
        once.setdefault(hit.record.id, hit)
    return list(once.values())


def blocks(found: Sequence[Hit], query: str, tokenizer: Tokenizer) -> list[Block]:
    wanted = terms(query[:_QUERY_CHARACTERS])
    return [block(hit, wanted, tokenizer.count) for hit in found]


def present(
    found: Sequence[Hit], tokenizer: Tokenizer, budget: int, *, query: str = "", more: int = 0, closing: str = ""
) -> Recalled:
    """Packs the hits under their entities' names. `more` counts the records that were not even offered."""
    by_id = {hit.record.id: hit for hit in found}
    while tokenizer.count(closing) > budget // 2:
        closing = clip(closing, len(closing) // 2)

    def render(pack: Pack) -> str:
        lines, entity = [], None
        for shown, form in pack.chosen:
            if by_id[shown.id].record.entity != entity:
                entity = by_id[shown.id].record.entity
                lines.append(f"# {entity}")
            lines.append(form.text)
        if left_out := more + len(found) - len(pack.chosen):
            lines.append(f"{left_out:,} more not shown; ask with a {'narrower ' if query else ''}query.")
        return "\n".join([*lines, closing]).strip()

    pack, text = pack_text(blocks(found, query, tokenizer), budget, render, tokenizer.count)
    record_pack(pack)
    record_tokens("memory", tokenizer.count(text))
    shown = (by_id[chosen.id] for chosen, _ in pack.chosen)
    return Recalled(text, [record for hit in shown for record in hit.records])


def bearing_on(words: str, records: Sequence[Record]) -> list[Record]:
    """The recalled records that share a term with these words, and the values in conflict with those."""
    wanted = set(terms(words))
    near = [record for record in records if wanted.intersection(terms(f"{record.key or ''} {record.text}"))]
    keys = {(record.entity, record.key) for record in near if record.key}
    return [record for record in records if record in near or (record.entity, record.key) in keys]


def note_in_trace(records: Sequence[Record]) -> None:
    # The entity is taken from a record, so that asking after an erased one does not store its name again.
    about = {"entity": records[0].entity} if records else {}
    with span("memory", record_ids=[record.id for record in records], **about):
        pass


def _importance(row: Standing) -> tuple[bool, int, float, int]:
    return row.pinned, _KIND_ORDER.get(row.kind, 0), row.used, row.seq
