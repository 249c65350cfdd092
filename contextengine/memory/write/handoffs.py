"""Leaving work for another role, and taking it up."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic import Field

from contextengine.calls.builtin import Arguments
from contextengine.config.settings import Settings
from contextengine.core.errors import CallRefused
from contextengine.core.records import Record, now
from contextengine.core.scope import Scope
from contextengine.memory.fields import Names, OptionalName, OptionalText, Texts
from contextengine.memory.policy import MemoryPolicy
from contextengine.memory.projects import names_of
from contextengine.memory.recall.finder import hits
from contextengine.memory.recall.rendering import Hit
from contextengine.memory.versions import Versions
from contextengine.memory.write.writer import Writer, require
from contextengine.store.records.queries import Records, RecordStore

_SHORTEST_QUOTE = 20
"""A shorter text, such as "approved", can stand in a summary by chance."""


class Handoff(Arguments):
    to: OptionalName = Field(None, description="A role")
    summary: OptionalText = None
    entity: OptionalName = None
    open_items: Texts = None
    records: Names = Field(None, description="Ids to pass on")


class Handoffs:
    """Leaves and accepts handoffs."""

    def __init__(self, settings: Settings, store: RecordStore, writer: Writer) -> None:
        self._settings = settings
        self._store = store
        self._writer = writer

    async def leave(self, scope: Scope, home: str, given: Handoff) -> Record:
        """Its `sources` are those of the records that the receiver may read."""
        entity, to = given.entity or home, given.to
        if not to or not given.summary:
            raise CallRefused("To leave a handoff give `to` and `summary`; to take one up give `accept`.")
        handoff = Record(
            kind="handoff",
            entity=entity,
            text=self._writer.redacted(given.summary),
            author=scope.role,
            visibility=tuple(sorted({to, scope.role or to})),
            details={"to": to, "open_items": list(map(self._writer.redacted, given.open_items or ()))},
        )
        MemoryPolicy(self._settings, scope.role).check_write(handoff)
        scope.check_reaches(entity)
        async with self._store.writing(scope) as records:
            attached = await require(records, given.records or ())
            restricted = [found for name in await names_of(records, entity) for found in await records.restricted(name)]
            _refuse_quotes(handoff, [*attached, *restricted])
            passed_on = tuple(record.id for record in attached if record.readable_by(to))
            return await self._writer.add(records, replace(handoff, sources=passed_on))

    async def accept(self, scope: Scope, id: str) -> list[Hit]:
        """The handoff, then its records as they stand now. Accepting twice changes nothing."""
        async with self._store.writing(scope) as records:
            handoff = next((found for found in await records.get([id]) if found.kind == "handoff"), None)
            if handoff is None:
                raise CallRefused("There is no such handoff. ce_recall with no query lists the open ones.")
            if scope.role not in (None, handoff.details["to"]):
                raise CallRefused(f"Only the role `{handoff.details['to']}` can accept this handoff.")
            await records.amend([id], details={"accepted": now().isoformat(), **handoff.details})
            return await _with_records(records, handoff)


async def _with_records(records: Records, handoff: Record) -> list[Hit]:
    versions = Versions(await records.versions({record.entity for record in await records.get(handoff.sources)}))
    ids = [handoff.id, *map(versions.latest, handoff.sources)]
    return await hits(records, {id: 1 / place for place, id in enumerate(ids, 1)}, versions)


def _refuse_quotes(handoff: Record, others: Sequence[Record]) -> None:
    def plain(text: str) -> str:
        return " ".join(text.casefold().split()).rstrip(".")

    to, said = handoff.details["to"], plain(" ".join([handoff.text, *handoff.details["open_items"]]))
    for other in others:
        hidden = other.kind != "handoff" and not other.readable_by(to)
        if hidden and len(other.text) >= _SHORTEST_QUOTE and plain(other.text) in said:
            raise CallRefused(f"The handoff quotes {other.id}, which `{to}` may not read. Leave that out.")
