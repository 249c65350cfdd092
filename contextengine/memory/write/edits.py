"""What a person does to one stored record, short of erasing it: pinning it, and correcting it."""

from contextengine.core.errors import CallRefused
from contextengine.core.records import Record
from contextengine.core.scope import Scope
from contextengine.memory.browsing import versions_around
from contextengine.memory.fields import checked
from contextengine.memory.policy import MemoryPolicy
from contextengine.memory.write.writer import Draft, Writer
from contextengine.store.records.queries import Records, RecordStore


def check_editable(record: Record, policy: MemoryPolicy, *, superseded: bool) -> None:
    if record.kind not in ("fact", "note", "event"):
        raise CallRefused("Only a fact, note or event can be pinned or corrected.")
    if superseded:
        raise CallRefused("This record has been replaced. Pin or correct the current one.")
    if record.expired:
        raise CallRefused("This record has expired, so it is no longer recalled. Remember it anew.")
    policy.check_write(record)


async def pin(store: RecordStore, scope: Scope, policy: MemoryPolicy, id: str, *, pinned: bool) -> None:
    """A pinned record is part of the current state, so a cold one becomes warm."""

    async def write(records: Records) -> None:
        record = await _editable(records, policy, id)
        await records.amend([id], pinned=pinned)
        if pinned and record.cold:
            await records.move([record], cold=False)

    found = await store.read(scope, lambda records: _editable(records, policy, id))
    await store.write(scope, write, found.entity)


async def correct(store: RecordStore, writer: Writer, scope: Scope, policy: MemoryPolicy, id: str, text: str) -> Record:
    """Writes the record that supersedes it, with the same readers, speaker, expiry, sources and pin."""
    async with store.reading(scope) as records:
        old = await _editable(records, policy, id)
        sources = [source.id for source in await records.get(old.sources)]
    given = {
        "text": text,
        "kind": old.kind,
        "key": old.key,
        "replaces": None if old.key else [id],
        "visibility": old.visibility,
        "speaker": old.speaker,
        "expires": old.expires,
        "time": old.time if old.kind == "event" else None,
    }
    remembered = await writer.remember(scope, old.entity, checked(Draft, given), sources=sources)
    return remembered.record


async def _editable(records: Records, policy: MemoryPolicy, id: str) -> Record:
    if not (found := await records.get([id])):
        raise CallRefused("There is no such record. It may have been erased.")
    check_editable(found[0], policy, superseded=(await versions_around(records, found[0])).superseded(id))
    return found[0]
