"""The one way that a record is written: checked against the policy, limited to its readers, and never twice."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal, Self

from pydantic import Field, model_validator

from contextengine.calls.builtin import Arguments
from contextengine.config.settings import Settings
from contextengine.core.errors import CallRefused
from contextengine.core.payloads import storable
from contextengine.core.records import TRANSCRIPT_KINDS, Link, Record, now, shared_by
from contextengine.core.redaction import MASK, redact
from contextengine.core.scope import Scope
from contextengine.memory.fields import Expiry, Names, OptionalName, Text, Time
from contextengine.memory.policy import MemoryPolicy
from contextengine.memory.projects import names_of
from contextengine.memory.recall.graph import draw_links
from contextengine.memory.versions import Versions, party
from contextengine.search.analyser import terms
from contextengine.store.records.queries import IndexedRecord, Records, RecordStore

_EVERYONE = {"*", "all"}
_LONG_TEXT = 2000


class Draft(Arguments):
    text: Text
    key: OptionalName = Field(None, description="Makes it a fact that replaces this key's last value")
    entity: OptionalName = Field(None, description="Who or what it is about. Default: this project, else user")
    kind: Literal["fact", "note", "event"] | None = None
    visibility: Names = Field(None, description="Roles that may read it. Default: all")
    time: Time = Field(None, description="ISO 8601")
    speaker: OptionalName = None
    expires: Expiry = Field(None, description="A time, or e.g. 30d")
    pin: bool | None = None

    @model_validator(mode="after")
    def _only_facts_have_keys(self) -> Self:
        if self.kind and (self.kind == "fact") != bool(self.key):
            raise ValueError("a fact needs a `key`, and a note or event takes none")
        return self

    def record(self, entity: str, author: str | None) -> Record:
        named = self.visibility
        readers = None if named is None or _EVERYONE & set(named) else {*named, *([author] if author else [])}
        return Record(
            kind=self.kind or ("fact" if self.key else "note"),
            entity=entity,
            text=self.text,
            key=self.key and redact(self.key),
            time=self.time or now(),
            expires=self.expires,
            speaker=self.speaker and redact(self.speaker),
            author=author,
            visibility=None if readers is None else tuple(sorted(readers)),
            pinned=bool(self.pin),
        )


@dataclass(frozen=True, slots=True)
class Remembered:
    record: Record
    added: bool
    """False if memory held it already, in which case `record` is the one that it held."""


class Writer:
    """Adds records. A repeat refreshes the stored record, and a fact supersedes its key's last version."""

    def __init__(
        self,
        settings: Settings,
        store: RecordStore,
        on_write: Callable[[], None],
        redactor: Callable[[str], str] | None = None,
    ) -> None:
        self._settings = settings
        self._store = store
        self._on_write = on_write
        self._redactor = redactor

    def redacted(self, text: str) -> str:
        """The text after the user's own redactor. The built-in one has run when the text was checked."""
        return (storable(self._redactor(text)) or MASK) if self._redactor else text

    async def remember(
        self,
        scope: Scope,
        entity: str,
        draft: Draft,
        *,
        source: str | None = None,
        sources: Sequence[str] = (),
        links: Sequence[Link] = (),
        began: datetime | None = None,
    ) -> Remembered:
        """`began` is when the work that led here started. An erasure since then wins over it."""
        record = replace(
            draft.record(entity, scope.role), text=self.redacted(draft.text), source=source, sources=tuple(sources)
        )
        MemoryPolicy(self._settings, scope.role).check_write(record)
        async with self._store.writing(scope, entity) as records:
            if began and await records.erased_since(entity, began):
                raise CallRefused("It was not stored, because of an erasure since the work began.")
            if record.key:
                return await self._supersede(records, record, draft, links)
            for held in await records.find(entity=entity, digest=record.digest):
                same_moment = held.time == record.time or (record.kind == "note" and not draft.time)
                if same_moment and held.speaker == record.speaker and _repeats(held, record, draft):
                    return await self._refresh(records, held, draft)
            return Remembered(await self.add(records, record, links), added=True)

    async def add(self, records: Records, record: Record, links: Sequence[Link] = ()) -> Record:
        """Adds it in the caller's transaction. A derived record gets no reader that one of its sources lacks."""
        if record.sources:
            ids = tuple(dict.fromkeys(record.sources))
            sources = await require(records, ids)
            readers = shared_by([record.visibility, *(source.visibility for source in sources)])
            record = replace(record, sources=ids, visibility=readers)
        entry = (
            await asyncio.to_thread(indexed, record, links) if len(record.text) > _LONG_TEXT else indexed(record, links)
        )
        await records.add([entry])
        self._on_write()
        return record

    async def _supersede(self, records: Records, record: Record, draft: Draft, links: Sequence[Link]) -> Remembered:
        versions = Versions(await records.versions(await names_of(records, record.entity), record.key))
        history = versions.of(record)
        for current in await records.get([last.id for last in history[-1:]]):
            if _repeats(current, record, draft):
                own = [rival.id for rival in versions.rivals(current.id) if party(rival) == party(record)]
                await records.amend(own, conceded=True)
                return await self._refresh(records, versions.numbered(current), draft)
            pinned = current.pinned if draft.pin is None else draft.pin
            record = replace(record, pinned=pinned, written=max(now(), current.written))  # whatever the clocks say
        return Remembered(await self.add(records, replace(record, version=len(history) + 1), links), added=True)

    async def _refresh(self, records: Records, held: Record, draft: Draft) -> Remembered:
        pinned = held.pinned if draft.pin is None else draft.pin
        await records.amend([held.id], pinned=pinned, used=now().timestamp())
        if held.cold:
            await records.move([held], cold=False)
            self._on_write()
        return Remembered(replace(held, pinned=pinned, cold=False), added=False)


async def require(records: Records, ids: Sequence[str]) -> list[Record]:
    """These records. The refusal is the same for one that is hidden as for one that never was."""
    found = await records.get(ids)
    if missing := set(ids) - {record.id for record in found}:
        raise CallRefused(f"There is no record {', '.join(sorted(missing)[:5])}. ce_recall shows the ids.")
    return found


def _repeats(held: Record, record: Record, draft: Draft) -> bool:
    """Whether the new record only repeats the stored one. With more readers or another expiry, it does not."""
    widens = draft.visibility is not None and shared_by([held.visibility, record.visibility]) != record.visibility
    same = (held.kind, held.digest) == (record.kind, record.digest) and draft.expires in (None, held.expires)
    return same and not widens and not held.expired


def indexed(record: Record, links: Sequence[Link] = ()) -> IndexedRecord:
    """Without links from a model or an export, they are drawn by rule."""
    more = {"fact": [record.key or ""], "handoff": record.details.get("open_items", [])}.get(record.kind, [])
    drawn = links or ([] if record.kind in ("summary", *TRANSCRIPT_KINDS) else draw_links(record))
    return IndexedRecord(record, terms(" ".join([record.text, *more])), drawn)
