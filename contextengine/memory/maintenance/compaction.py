"""Compaction: what is old and unused goes cold, and a summary stands in for it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from contextengine.config.settings import Settings
from contextengine.core.payloads import digest
from contextengine.core.records import Record, Visibility, now
from contextengine.core.scope import Scope
from contextengine.memory.model import MemoryModel
from contextengine.memory.recall.summaries import summarise, without_superseded
from contextengine.memory.versions import Versions
from contextengine.memory.write.writer import Writer
from contextengine.store.records.queries import Records, RecordStore

_OFTEN_UPDATED = 3
_FEWEST_STALE = 50
"""Automatic compaction skips an entity with fewer stale records, so a small memory is never summarised."""
_PER_SUMMARY = 200
_FOLDED_KINDS = ("fact", "note", "event")


@dataclass
class Compacted:
    cooled: int = 0
    summaries: list[Record] = field(default_factory=list)


class Compactor:
    """Moves an entity's unused records to the cold tier, and writes summaries of them."""

    def __init__(self, settings: Settings, store: RecordStore, writer: Writer, model: MemoryModel) -> None:
        self._settings = settings
        self._store = store
        self._writer = writer
        self._model = model

    async def where_due(self) -> None:
        if self._settings.memory and (days := self._settings.memory_cold_days):
            before = now() - timedelta(days=days)
            for workspace, entity in await self._store.overgrown(before, _FEWEST_STALE):
                await self.compact(Scope(workspace), entity, before, Compacted())

    async def compact(self, scope: Scope, entity: str, before: datetime, outcome: Compacted) -> None:
        """Compacts one entity. Each set of readers gets its own summary, so that no role gains or loses a record."""
        async with self._store.reading(scope) as records:
            versions = Versions(await records.versions([entity]))
            stale = [record for record in await records.unused(entity, before) if not _stays_warm(record, versions)]
            summarised = await records.summarised(entity)
        by_readers: defaultdict[Visibility, list[Record]] = defaultdict(list)
        only_cooled = []
        for record in stale:
            # A superseded or expiring value stays out of summaries, where it would still be shown.
            lasting = record.kind in _FOLDED_KINDS and not record.expires and not versions.superseded(record.id)
            if lasting and record.id not in summarised:
                by_readers[record.visibility].append(record)
            elif not record.cold:
                only_cooled.append(record)
        for group in by_readers.values():
            for start in range(0, len(group), _PER_SUMMARY):
                await self._fold(scope, group[start : start + _PER_SUMMARY], outcome)
        for start in range(0, len(only_cooled), _PER_SUMMARY):
            async with self._store.writing(scope) as records:
                outcome.cooled += await _cool(records, only_cooled[start : start + _PER_SUMMARY])

    async def _fold(self, scope: Scope, folded: Sequence[Record], outcome: Compacted) -> None:
        entity, key = folded[0].entity, f"summary-{digest(folded[0].visibility)[:8]}"
        sources = [record.id for record in folded]
        async with self._store.reading(scope) as records:
            earlier = await _summary_ids(records, entity, key)
            previous = await records.get(earlier[-1:])
            if not await _untouched(records, folded):
                return
            versions = Versions(await records.versions([entity]))
            so_far = await without_superseded(records, previous[0], versions, to_store=True) if previous else ""
        text = await summarise(self._model, scope, so_far, folded)
        summary = Record(
            kind="summary",
            entity=entity,
            text=text,
            key=key,
            version=len(earlier) + 1,
            sources=(*earlier[-1:], *sources),
        )
        async with self._store.writing(scope) as records:
            # Meanwhile another process may have done the same, or erased or used one of these. The next run sees to it.
            if await _summary_ids(records, entity, key) == earlier and await _untouched(records, folded):
                outcome.summaries.append(await self._writer.add(records, summary))
                outcome.cooled += await _cool(records, folded)
                await records.move(previous, cold=True)


def _stays_warm(record: Record, versions: Versions) -> bool:
    if record.kind == "handoff":
        return not record.details.get("accepted")
    disputed = [rival.id for rival in versions.rivals(versions.latest(record.id))]
    if versions.superseded(record.id):
        return record.id in disputed
    kept = record.pinned or record.kind == "summary" or disputed or len(versions.of(record)) >= _OFTEN_UPDATED
    return bool(kept) and not record.expired


async def _summary_ids(records: Records, entity: str, key: str) -> list[str]:
    found = sorted(await records.versions([entity], key), key=lambda version: (version.written, version.seq))
    return [version.id for version in found if version.kind == "summary"]


async def _untouched(records: Records, planned: Sequence[Record]) -> bool:
    return await records.get([record.id for record in planned]) == list(planned)


async def _cool(records: Records, planned: Sequence[Record]) -> int:
    used = {record.id: record.used for record in planned}
    cooling = [record for record in await records.get(used) if record.used == used[record.id] and not record.cold]
    await records.move(cooling, cold=True)
    return len(cooling)
