"""Export as JSON, and import of that export."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields, replace
from datetime import datetime
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from contextengine.calls.builtin import Arguments
from contextengine.core.errors import CallRefused
from contextengine.core.payloads import Json, as_object
from contextengine.core.records import EVIDENCE, ID_PATTERN, Link, Record, now
from contextengine.core.redaction import redact
from contextengine.core.scope import Scope
from contextengine.memory.fields import Name, Names, OptionalName, Text, Texts, Time, checked
from contextengine.memory.policy import MemoryPolicy
from contextengine.memory.projects import names_of
from contextengine.memory.versions import numbered
from contextengine.memory.write.writer import indexed
from contextengine.models.messages.parts import redacted_value
from contextengine.models.messages.values import plain
from contextengine.store.records.queries import IndexedRecord, Records, RecordStore

FORMAT = "contextengine-memory-1"

_PER_TRANSACTION = 500

Id = Annotated[str, Field(pattern=f"^{ID_PATTERN.pattern}$")]
Words = Annotated[Name, AfterValidator(redact)]


class _HandoffDetails(Arguments):
    to: Name
    open_items: Texts = Field(default_factory=list)
    accepted: str | None = None


class _EvidenceDetails(Arguments):
    kind: Name
    content: str
    links: list[Json] = Field(default_factory=list)
    entities: list[Name] | None = None


class _Exported(Arguments):
    id: Id | None = None
    kind: Name | None = None
    entity: Name
    text: Text
    key: Words | None = None
    version: int | None = None
    time: Time = None
    written: Time = None
    used: Time = None
    expires: Time = None
    speaker: Words | None = None
    author: OptionalName = None
    source: OptionalName = None
    visibility: Names = None
    sources: list[Id] = Field(default_factory=list)
    pinned: bool = False
    cold: bool = False
    conceded: bool = False
    details: Json = Field(default_factory=dict)
    links: list[tuple[Words, Words, Words]] = Field(default_factory=list)

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.kind in ("fact", "note", "event") and (self.kind == "fact") != bool(self.key):
            raise ValueError("a fact needs a `key`, and a note or event takes none")
        return self

    def entry(self, role: str | None) -> IndexedRecord:
        given = self.model_dump(exclude={"version", "links"}, exclude_none=True)
        record = Record(**{"kind": "fact" if self.key else "note", **given, "sources": tuple(self.sources)})
        if record.kind == "handoff":
            details = checked(_HandoffDetails, self.details)
            record = replace(record, details={"open_items": [], **details.model_dump(exclude_none=True)})
        else:
            kept = (
                checked(_EvidenceDetails, self.details).model_dump(exclude_none=True)
                if record.kind == EVIDENCE
                else self.details
            )
            record = replace(record, details=redacted_value(plain(kept), redact))
        if role is not None:  # a role cannot write in another's name
            record = replace(record, author=role, source=None)
        readers = None if self.visibility is None else tuple(sorted({*self.visibility, *([role] if role else [])}))
        written = min(record.written, now())  # or nothing could ever supersede it
        record = replace(record, visibility=readers, written=written, used=self.used or written)
        return indexed(record, [Link(*link) for link in self.links])


@dataclass(frozen=True, slots=True)
class Imported:
    added: int
    skipped: int
    """Their ids were there already."""


def as_json(record: Record) -> Json:
    def held(value: object) -> object:
        return value.isoformat() if isinstance(value, datetime) else list(value) if isinstance(value, tuple) else value

    return {field.name: held(getattr(record, field.name)) for field in fields(record)}


async def export(records: Records, entity: str | None) -> Json:
    names: Sequence[str | None] = await names_of(records, entity) if entity else [None]
    found = await numbered(records, [record for name in names for record in await records.find(entity=name)])
    links: defaultdict[str, list[list[str]]] = defaultdict(list)
    for name in {record.entity for record in found}:
        for id, link in await records.graph.links([name]):
            links[id].append(list(astuple(link)))
    listed = await asyncio.to_thread(
        lambda: [{**as_json(record), "links": sorted(links[record.id])} for record in found]
    )
    return {"format": FORMAT, "records": listed}


async def import_(store: RecordStore, scope: Scope, policy: MemoryPolicy, exported: object) -> Imported:
    """All of it is checked before any is written. An import that was cut short can simply be run again."""
    entries = await asyncio.to_thread(_entries, exported, scope.role, policy)
    added = 0
    for start in range(0, len(entries), _PER_TRANSACTION):
        batch = {entry.record.id: entry for entry in entries[start : start + _PER_TRANSACTION]}
        async with store.writing(scope) as records:
            taken = await records.taken(batch)
            if fresh := [entry for id, entry in batch.items() if id not in taken]:
                await records.add(fresh)
        added += len(fresh)
    return Imported(added, len(entries) - added)


def _entries(exported: object, role: str | None, policy: MemoryPolicy) -> Sequence[IndexedRecord]:
    listed = as_object(exported).get("records")
    if not isinstance(listed, list) or as_object(exported).get("format", FORMAT) != FORMAT:
        raise CallRefused("Nothing was stored: this is not what this version's `contextengine memory export` writes.")
    entries = []
    for number, given in enumerate(listed, 1):
        try:
            entries.append(checked(_Exported, given).entry(role))
            policy.check_write(entries[-1].record)
        except CallRefused as refusal:
            raise CallRefused(f"Record {number} of the export cannot be imported. {refusal}") from None
    return entries
