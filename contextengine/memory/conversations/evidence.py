"""Evidence: tool results, documents and model outputs, kept once and exactly, so that anything can cite a part."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice
from typing import Any, Literal

from contextengine.calls.results.document import Document
from contextengine.core.blocks import Ref
from contextengine.core.errors import CallRefused, InputError
from contextengine.core.events import Events
from contextengine.core.payloads import Json, digest, storable, well_formed
from contextengine.core.records import EVIDENCE, Record, Visibility, now
from contextengine.core.scope import Scope
from contextengine.core.turns import RecordStored
from contextengine.memory.write.writer import Writer
from contextengine.packing.forms import clip
from contextengine.store.records.queries import Records, RecordStore

EvidenceKind = Literal["tool_result", "document", "model_output"]

MAX_CHARACTERS = 10_000_000
_EXCERPT = 300
_MOST_LINKS = 100
_MOST_SELECTED = 10_000


@dataclass(frozen=True)
class Evidence:
    id: str
    kind: str
    """`tool_result`, `document` or `model_output`; or the kind of another record that a reference named."""
    text: str
    """Only the selected part, if it was read with a selector."""
    source: str | None
    links: tuple[Json, ...]
    """Each time that it was ingested: when, the source, and any `tool_call_id`, `turn`, `model` and `usage`."""
    expires: datetime | None
    selector: str | None = None

    def ref(self, selector: str | None = None) -> Ref:
        return Ref(self.id, selector or self.selector)


@dataclass(frozen=True)
class Ingestion:
    kind: EvidenceKind
    text: str
    entity: str
    link: Json
    visibility: Visibility
    expires: datetime | None = None
    began: datetime | None = None
    """When the call behind it started. An erasure since then wins over it."""


class EvidenceStore:
    """Stores evidence as cold records, and reads the parts that references select."""

    def __init__(self, store: RecordStore, writer: Writer, events: Events, redact: Callable[[str], str]) -> None:
        self._store = store
        self._writer = writer
        self._events = events
        self._redact = redact

    async def ingest(self, scope: Scope, given: Ingestion) -> Evidence:
        if not given.text.strip():
            raise InputError("The evidence is blank, so there is nothing to keep.")
        if len(given.text) > MAX_CHARACTERS:
            raise InputError(f"Evidence has at most {MAX_CHARACTERS:,} characters. Ingest it in parts.")
        text = await asyncio.to_thread(self._redact, well_formed(given.text).replace("\0", "").removeprefix("\ufeff"))
        link = {"time": now().isoformat(), **{key: value for key, value in given.link.items() if value is not None}}
        # Cold, and found by its start alone: it is for citing, and would crowd out what memory is for.
        record = Record(
            kind=EVIDENCE,
            entity=given.entity,
            text=f"{storable(clip(text, _EXCERPT))} #{digest(text)}",
            expires=given.expires,
            author=scope.role,
            source=link.get("source"),
            visibility=given.visibility,
            cold=True,
            details={"kind": given.kind, "links": [link], "content": text},
        )
        async with self._store.writing(scope) as records:
            if given.began and await records.any_erased_since(given.began):
                raise InputError("It was not kept as evidence, because of an erasure since the call began.")
            twins = await records.find(entity=record.entity, kind=EVIDENCE, digest=record.digest)
            held = next((twin for twin in twins if twin.visibility == record.visibility and not twin.expired), None)
            record = await _link_again(records, held, record) if held else await self._writer.add(records, record)
        self._events.publish(RecordStored(scope, EVIDENCE, record.id, added=held is None))
        return _evidence(record, None)

    async def read(self, scope: Scope, refs: Sequence[Ref]) -> list[Evidence]:
        """The refusal is the same for a record that is hidden as for one that never was."""
        async with self._store.reading(scope) as records:
            found = {record.id: record for record in await records.get([ref.id for ref in refs])}
        if missing := [ref.id[:40] for ref in refs if ref.id not in found]:
            raise InputError(f"There is no record {', '.join(missing[:5])}. It may be erased, or another role's.")
        return await asyncio.to_thread(lambda: [_evidence(found[ref.id], ref.selector) for ref in refs])

    async def tie(self, scope: Scope, refs: Sequence[Ref], entity: str) -> None:
        """Notes that these results came up in a turn about the entity, so that they are erased with it."""
        async with self._store.writing(scope) as records:
            for record in await records.get([ref.id for ref in refs]):
                if entity not in (record.entity, *(tied := record.details.get("entities", ()))):
                    await records.amend([record.id], details={**record.details, "entities": [*tied, entity]})

    async def existing(self, scope: Scope, refs: Sequence[Ref]) -> list[Ref]:
        """Those that still lead somewhere."""
        async with self._store.reading(scope) as records:
            found = {record.id for record in await records.get([ref.id for ref in refs])}
        return [ref for ref in refs if ref.id in found]


async def _link_again(records: Records, held: Record, again: Record) -> Record:
    links = list(held.details.get("links", ())) + again.details["links"]
    details = {**held.details, "links": links[:1] + links[1:][-_MOST_LINKS:]}
    expires = held.expires and again.expires and max(held.expires, again.expires)
    await records.amend([held.id], details=details, expires=expires.timestamp() if expires else None)
    return replace(held, details=details, expires=expires)


def _evidence(record: Record, selector: str | None) -> Evidence:
    details = record.details if record.kind == EVIDENCE else {}
    text = details.get("content", record.text)
    text = _selected(record.id, text, selector) if selector else text
    links = tuple(details.get("links", ()))
    return Evidence(record.id, details.get("kind", record.kind), text, record.source, links, record.expires, selector)


def _selected(id: str, text: str, selector: str) -> str:
    from contextengine.calls.results.selectors import select  # brings in the JSONPath and regex libraries

    try:
        selected: Iterator[Any] = select(Document(text), selector)
        parts = [part.text for part in islice(selected, _MOST_SELECTED)]
    except CallRefused as error:
        raise InputError(f"The selector of {id} cannot be used. {error}") from None
    if not parts:
        raise InputError(f"The selector of {id} matches nothing in it.")
    return "\n".join(parts)
