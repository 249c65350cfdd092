"""Finding records: by a query, or as an entity's current state."""

import asyncio
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from contextengine.core.blocks import Block, Pack
from contextengine.core.records import TRANSCRIPT_KINDS, USER, Record
from contextengine.core.scope import Scope
from contextengine.core.trace import record_pack, record_tokens, span
from contextengine.memory.projects import names_of
from contextengine.memory.recall.expansion import TIME_WORDS, expand
from contextengine.memory.recall.graph import HOPS, follow, names_reached
from contextengine.memory.recall.ranking import RecallQuery, rank, without_speakers
from contextengine.memory.recall.rendering import Hit, block
from contextengine.memory.versions import Versions
from contextengine.models.embedder import Embedder
from contextengine.models.tokens import Tokenizer
from contextengine.packing.forms import clip
from contextengine.packing.packer import pack_text
from contextengine.search.analyser import terms
from contextengine.store.halfvec import Probe
from contextengine.store.records.index import RecordOutline
from contextengine.store.records.queries import Records, RecordStore

_MOST_TERMS = 500
_QUERY_CHARACTERS = 10_000
_PLAIN_NAME = re.compile(r"\w+(?:[-.@:/]\w+)*")
_KIND_ORDER = {"fact": 2, "summary": 1}


@dataclass(frozen=True)
class Recalled:
    """`records` are exactly those in `text`, best first."""

    text: str
    records: list[Record] = field(default_factory=list)

    def __str__(self) -> str:
        return self.text


class RecordFinder:
    """Reads the records that a recall may show, and has them ranked."""

    def __init__(self, store: RecordStore, embedder: Embedder) -> None:
        self._store = store
        self._embedder = embedder

    async def search(
        self,
        scope: Scope,
        entities: Sequence[str],
        text: str,
        limit: int,
        *,
        deep: bool,
        messages: Collection[str] | None = None,
    ) -> list[Hit]:
        """`messages` are the only stored messages and evidence that may be found; None is all."""
        text = text[:_QUERY_CHARACTERS]
        wanted = list(dict.fromkeys(terms(text)))[:_MOST_TERMS]
        probe = await self.probe(scope, entities, text)
        async with self._store.reading(scope) as records:
            versions = Versions(await records.versions(entities))
            rows = await records.index.outlines(entities, deep=deep, probe=probe)
            if messages is not None:
                rows = [row for row in rows if row.kind not in TRANSCRIPT_KINDS or row.id in messages]
            if not deep:
                rows = [row for row in rows if _is_current(row.id, versions)]
            if not rows:
                return []
            present = {row.id for row in rows}
            links = [link for id, link in await records.graph.links(entities) if id in present]
            query = RecallQuery(text, wanted, expand(text, wanted), follow(links, set(wanted)))
            found = await records.index.occurrences(entities, TIME_WORDS.union(wanted, *query.variants, *query.linked))
            new_terms = await records.index.new_terms(entities) if any(row.speaker for row in rows) else {}
            scores: dict[str, float] = {}
            for row, score in await asyncio.to_thread(rank, rows, found, new_terms, query):
                if len(scores) == limit:
                    break
                # A disputed value leads to the current one, which shows the dispute.
                scores.setdefault(versions.latest(row.id) if _disputes(row.id, versions) else row.id, score)
            return await hits(records, scores, versions)

    async def state(
        self, scope: Scope, entities: Sequence[str], limit: int, *, deep: bool, inbox: bool
    ) -> tuple[list[Hit], int]:
        """The first handoffs, pins, facts and notes, and how many are left out. `inbox` adds all open handoffs."""
        async with self._store.reading(scope) as records:
            versions = Versions(await records.versions(entities))
            rows = await records.index.outlines(entities, deep=deep)
            rows = [
                row
                for row in rows
                if row.kind not in ("handoff", *TRANSCRIPT_KINDS) and not versions.superseded(row.id)
            ]
            handoffs = [
                handoff.id
                for handoff in reversed(await records.find(kind="handoff", cold=False))
                if not handoff.details.get("accepted")
                and (handoff.entity in entities or (inbox and scope.role in (None, handoff.details["to"])))
            ]
            ids = [*handoffs, *(row.id for row in sorted(rows, key=_importance, reverse=True))]
            scores = {id: 1 / place for place, id in enumerate(ids[:limit], 1)}
            return await hits(records, scores, versions), len(ids) - len(scores)

    async def entities_for(self, scope: Scope, entity: str, home: str, query: str) -> list[str]:
        """The given entity, or else the project, the user, and those that the query names or leads to."""
        if entity:
            async with self._store.reading(scope) as records:
                return await names_of(records, entity)
        words = _PLAIN_NAME.findall(query[:_QUERY_CHARACTERS])[:_MOST_TERMS]
        names = {" ".join(words[start : start + size]) for size in (1, 2, 3) for start in range(len(words))}
        wanted = set(terms(" ".join(words)))
        async with self._store.reading(scope) as records:
            entities = {name for default in {home, USER} for name in await names_of(records, default)}
            for hop in range(HOPS + 1 if words else 0):
                if hop:
                    names = names_reached([link for _, link in await records.graph.links(entities)], wanted)
                found = set(await records.known({case(name) for name in names for case in (str, str.lower, str.title)}))
                if hop and found <= entities:
                    break
                entities |= found
        return sorted(entities)

    async def similar_names(self, scope: Scope, entity: str) -> list[str]:
        """For a name that has no records: those that differ from it only in case, spaces or punctuation."""

        def letters(name: str) -> str:
            return "".join(filter(str.isalnum, name.casefold()))

        async with self._store.reading(scope) as records:
            if await records.known([entity]):
                return []
            return [name for name in await records.entities() if letters(name) == letters(entity)]

    async def probe(self, scope: Scope, entities: Sequence[str], text: str) -> Probe | None:
        """The query's vector, or None until there is a model."""
        if not self._embedder.ready:
            return None
        async with self._store.reading(scope) as records:
            speakers = await records.index.speakers(entities)
        [vector] = await self._embedder.embed_queries([without_speakers(text, speakers)])
        return Probe(self._embedder.name, vector)


async def hits(records: Records, scores: dict[str, float], versions: Versions) -> list[Hit]:
    rivals = {id: [rival.id for rival in versions.rivals(id)] for id in scores}
    ids = [*scores, *(rival for some in rivals.values() for rival in some)]
    found = {record.id: versions.numbered(record) for record in await records.get(ids)}
    return [
        Hit(found[id], score, tuple(found[rival] for rival in rivals[id]), versions.superseded(id))
        for id, score in scores.items()
        if id in found and not found[id].expired
    ]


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


def _disputes(id: str, versions: Versions) -> bool:
    return versions.superseded(id) and any(rival.id == id for rival in versions.rivals(versions.latest(id)))


def _is_current(id: str, versions: Versions) -> bool:
    return not versions.superseded(id) or _disputes(id, versions)


def _importance(row: RecordOutline) -> tuple[bool, int, float, int]:
    return row.pinned, _KIND_ORDER.get(row.kind, 0), row.used, row.seq
