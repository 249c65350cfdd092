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
from contextengine.core.records import TRANSCRIPT_KINDS, Link, Record, includes, now, shared_by
from contextengine.core.redaction import MASK, redact
from contextengine.core.scope import Scope
from contextengine.memory.fields import Expiry, Names, OptionalName, Text, Time
from contextengine.memory.policy import MemoryPolicy
from contextengine.memory.projects import main_name, names_of
from contextengine.memory.recall.graph import draw_links
from contextengine.memory.versions import Versions, party
from contextengine.search.analyser import terms
from contextengine.store.records.queries import IndexedRecord, KeyVersion, Records, RecordStore

_EVERYONE = {"*", "all"}
_LONG_TEXT = 2000
_DAY = 86_400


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
    replaces: Names = Field(None, description="Ids of notes that it supersedes")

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
            details={"replaces": [id.strip("[]") for id in self.replaces]} if self.replaces else {},
        )


@dataclass(frozen=True, slots=True)
class Remembered:
    record: Record
    added: bool
    """False if memory held it already, in which case `record` is the one that it held."""
    current: bool = True
    """False for a fact whose time is before that of its key's current value, so that it is only history."""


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
        policy = MemoryPolicy(self._settings, scope.role)
        policy.check_write(record)
        scope.check_reaches(entity)
        entry = await _indexed(record, links)

        async def write(records: Records) -> Remembered:
            if began and await records.erased_since(entity, began):
                raise CallRefused("It was not stored, because of an erasure since the work began.")
            new = await _replacing(records, record, draft, policy) if record.replaces else record
            if new.key:
                return await _supersede(records, entry._replace(record=new), draft)
            for held in await records.find(entity=entity, digest=new.digest):
                same_moment = held.time == new.time or (new.kind == "note" and not draft.time)
                is_same = same_moment and held.speaker == new.speaker and _repeats(held, new, draft)
                if is_same and not Versions(await records.versions(await names_of(records, entity))).superseded(
                    held.id
                ):
                    return await _refresh(records, held, new, draft)
            return Remembered(await _add(records, entry._replace(record=new)), added=True)

        remembered = await self._store.write(scope, write, entity)
        self._on_write()
        return remembered

    async def add(self, records: Records, record: Record, links: Sequence[Link] = ()) -> Record:
        """Adds it in the caller's transaction."""
        added = await _add(records, await _indexed(record, links))
        self._on_write()
        return added


async def _indexed(record: Record, links: Sequence[Link]) -> IndexedRecord:
    return await asyncio.to_thread(indexed, record, links) if len(record.text) > _LONG_TEXT else indexed(record, links)


async def _add(records: Records, entry: IndexedRecord) -> Record:
    """A derived record gets no reader that one of its sources lacks."""
    record = entry.record
    if record.sources:
        ids = tuple(dict.fromkeys(record.sources))
        sources = await require(records, ids)
        record = replace(
            record, sources=ids, visibility=shared_by([record.visibility, *(s.visibility for s in sources)])
        )
    await records.add([entry._replace(record=record)])
    return record


async def _replacing(records: Records, record: Record, draft: Draft, policy: MemoryPolicy) -> Record:
    """Checks what it replaces. Like a fact's next version, it takes over a pin."""
    replaced = await require(records, record.replaces)
    for old in replaced:
        if old.kind not in ("note", "event"):
            remedy = f" Give its key, `{old.key}`, and no `replaces`." if old.kind == "fact" else ""
            raise CallRefused(f"Nothing was stored: {old.id} is a {old.kind}, and only a note can be replaced.{remedy}")
        policy.check_write(old)  # a role that may write no note may replace none
        if main_name(old.entity) != main_name(record.entity):
            raise CallRefused(f"Nothing was stored: {old.id} is about {old.entity}. Give that as `entity`.")
    return replace(record, pinned=any(old.pinned for old in replaced)) if draft.pin is None else record


async def _supersede(records: Records, entry: IndexedRecord, draft: Draft) -> Remembered:
    record = entry.record
    versions = Versions(await records.versions(await names_of(records, record.entity), record.key))
    history = versions.of(record)
    if history and draft.time and (since := history[-1].moment - draft.time.timestamp()) > 0:
        is_a_date = draft.time.timestamp() % _DAY == 0
        if is_a_date and since < _DAY:  # the same day, so it is not known to be earlier
            draft = draft.model_copy(update={"time": None})
    earlier = [version for version in history if not draft.time or version.moment <= draft.time.timestamp()]
    if len(earlier) < len(history) and record.time < now():
        return await _add_to_history(records, entry, draft, earlier)
    for current in await records.get([last.id for last in history[-1:]]):
        if _repeats(current, record, draft):
            own = [rival.id for rival in versions.rivals(current.id) if party(rival) == party(record)]
            await records.amend(own, conceded=True)
            return await _refresh(records, versions.numbered(current), record, draft)
        written = max(now(), current.written)  # whatever the clocks say
        pinned = current.pinned or record.pinned if draft.pin is None else draft.pin
        record = replace(record, pinned=pinned, written=written, time=draft.time or written)
    return Remembered(await _add(records, entry._replace(record=replace(record, version=len(history) + 1))), added=True)


async def _add_to_history(
    records: Records, entry: IndexedRecord, draft: Draft, earlier: Sequence[KeyVersion]
) -> Remembered:
    """Puts a fact behind the `earlier` versions, and before the current one."""
    record = entry.record
    for held in await records.get([last.id for last in earlier[-1:]]):
        if held.time == record.time and _repeats(held, record, draft):
            return Remembered(replace(held, version=len(earlier)), added=False, current=False)
    added = await _add(records, entry._replace(record=replace(record, version=len(earlier) + 1, conceded=True)))
    return Remembered(added, added=True, current=False)


async def _refresh(records: Records, held: Record, repeat: Record, draft: Draft) -> Remembered:
    pinned = held.pinned or repeat.pinned if draft.pin is None else draft.pin
    await records.amend([held.id], pinned=pinned, used=now().timestamp())
    if more := [id for id in repeat.replaces if id not in (held.id, *held.replaces)]:
        held = replace(held, details={**held.details, "replaces": [*held.replaces, *more]})
        await records.set_replaced(held)
    if held.cold:
        await records.move([held], cold=False)
    return Remembered(replace(held, pinned=pinned, cold=False), added=False)


async def require(records: Records, ids: Sequence[str]) -> list[Record]:
    """These records. The refusal is the same for one that is hidden as for one that never was."""
    found = await records.get(ids)
    if missing := set(ids) - {record.id for record in found}:
        raise CallRefused(f"There is no record {', '.join(sorted(missing)[:5])}. ce_recall shows the ids.")
    return found


def _repeats(held: Record, record: Record, draft: Draft) -> bool:
    """Whether the new record only repeats the stored one. With more readers or another expiry, it does not."""
    widens = draft.visibility is not None and not includes(held.visibility, record.visibility)
    # A note is sent again to say what it replaces, and a duration then gives a slightly later time.
    same_expiry = draft.expires in (None, held.expires) or bool(record.replaces and held.expires)
    same = (held.kind, held.digest) == (record.kind, record.digest) and same_expiry
    if record.replaces and not includes(record.visibility, held.visibility):
        return False  # the stored one's other readers must not lose what only this one's are to
    return same and not widens and not held.expired


def indexed(record: Record, links: Sequence[Link] = ()) -> IndexedRecord:
    """Without links from a model or an export, they are drawn by rule."""
    more = {"fact": [record.key or ""], "handoff": record.details.get("open_items", [])}.get(record.kind, [])
    drawn = links or ([] if record.kind in ("summary", *TRANSCRIPT_KINDS) else draw_links(record))
    return IndexedRecord(record, terms(" ".join([record.text, *more])), drawn)
