"""Has a model extract the entity graph. Its edges replace the rule-based ones shortly after a write."""

import asyncio
from collections.abc import Iterator
from typing import Any

from contextengine.core.background import Background
from contextengine.core.payloads import compact, one_line
from contextengine.core.records import Link, Record, Visibility
from contextengine.core.scope import Scope
from contextengine.memory.model import MemoryModel
from contextengine.memory.recall.graph import LONGEST_NAME, MOST_LINKS
from contextengine.packing.forms import clip
from contextengine.store.records.queries import RecordStore

RELATIONS = (
    "A relation is [subject, relation, object]. Subject and object are people, organisations, places, products or "
    "other named things, spelt as in the text; the relation is one to three words."
)
_TASK = (
    'Find the relations that each record states. Answer with JSON only: {"relations": {"<record id>": [...]}}. '
    + RELATIONS
)
_GATHER_SECONDS = 2.0
_RECORDS_PER_CALL = 20
_CHARACTERS = 1500


class Linker:
    """Collects new records, and asks the model for their relations in batches."""

    def __init__(self, store: RecordStore, model: MemoryModel) -> None:
        self._store = store
        self._model = model
        # Records share a prompt only if they share their readers, so that no edge can carry another's secret.
        self._waiting: dict[tuple[Scope, str, Visibility], list[str]] = {}
        self._drawing = asyncio.Lock()
        self._background = Background()

    def note(self, scope: Scope, record: Record) -> None:
        if self._model.name:
            if not self._waiting:
                self._background.spawn(self.draw(after=_GATHER_SECONDS))
            self._waiting.setdefault((scope, record.entity, record.visibility), []).append(record.id)

    async def draw(self, after: float = 0) -> None:
        await asyncio.sleep(after)
        async with self._drawing:
            waiting, self._waiting = self._waiting, {}
            for (scope, *_), ids in waiting.items():
                for start in range(0, len(ids), _RECORDS_PER_CALL):
                    await self._draw(scope, ids[start : start + _RECORDS_PER_CALL])

    async def close(self) -> None:
        await self._background.close()

    async def _draw(self, scope: Scope, ids: list[str]) -> None:
        async with self._store.reading(scope) as records:
            found = await records.get(ids)
        if not found:
            return
        shown = {
            r.id: {"about": r.entity, "key": r.key, "by": r.speaker, "text": clip(r.text, _CHARACTERS)} for r in found
        }
        answer = await self._model.json("memory_graph", scope, _TASK, compact(shown), 2000)
        if answer and isinstance(relations := answer.get("relations"), dict):
            async with self._store.writing(scope) as records:
                for record in found:
                    await records.graph.redraw(record.id, stated_links(relations.get(record.id), record))


def stated_links(triples: Any, record: Record) -> list[Link]:
    """A model's relations, less any between names that the record does not hold."""
    said = " ".join([record.entity, record.speaker or "", record.key or "", one_line(record.text)]).casefold()
    links = (
        link for link in _well_formed(triples) if link.subject.casefold() in said and link.object.casefold() in said
    )
    return list(links)[:MOST_LINKS]


def _well_formed(triples: Any) -> Iterator[Link]:
    for triple in triples if isinstance(triples, list) else ():
        parts = [one_line(part) if isinstance(part, str) else "" for part in triple] if isinstance(triple, list) else []
        if len(parts) == 3 and all(0 < len(part) <= LONGEST_NAME for part in parts):
            yield Link(*parts)
