"""Which version of a key is current, and who disagrees. Each reader gets the answer from the versions that it may see.

The rule: the value written last is the current one. A role or tool whose own last value is another is in conflict
with it, until it states the current value or its own expires.
"""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

from contextengine.core.records import Record
from contextengine.memory.projects import main_name
from contextengine.store.records.queries import KeyVersion, Records


def party(stated: Record | KeyVersion) -> tuple[str, str | None]:
    return ("tool", stated.source) if stated.source else ("role", stated.author)


def _subject(stated: Record | KeyVersion) -> tuple[str, str, str | None]:
    """A project's fact has one history, under whichever of the project's names each version was written."""
    return main_name(stated.entity) if stated.kind == "fact" else stated.entity, stated.kind, stated.key


class Versions:
    """The history of each key, as one reader sees it."""

    def __init__(self, versions: Iterable[KeyVersion]) -> None:
        self._histories: dict[tuple[str, str, str | None], list[KeyVersion]] = {}
        self._places: dict[str, tuple[list[KeyVersion], int]] = {}
        for version in versions:
            history = self._histories.setdefault(_subject(version), [])
            history.append(version)
            self._places[version.id] = (history, len(history))

    def of(self, record: Record) -> Sequence[KeyVersion]:
        """The versions of the record's key, oldest first."""
        return self._histories.get(_subject(record), ())

    def numbered(self, record: Record) -> Record:
        return replace(record, version=self._places[record.id][1]) if record.id in self._places else record

    def latest(self, id: str) -> str:
        return self._places[id][0][-1].id if id in self._places else id

    def superseded(self, id: str) -> bool:
        return self.latest(id) != id

    def rivals(self, id: str) -> list[KeyVersion]:
        """What other roles and tools hold against this value, if it is the current one. Newest first."""
        if id not in self._places or self.superseded(id):
            return []
        history = self._places[id][0]
        last_by_party = {party(version): version for version in history}.values()
        live = (last for last in last_by_party if not last.conceded and (last.expires or float("inf")) > time.time())
        rivals = (last for last in live if last.kind == "fact" and last.digest != history[-1].digest)
        return sorted(rivals, key=lambda rival: -self._places[rival.id][1])


async def numbered(records: Records, found: Sequence[Record]) -> list[Record]:
    versions = Versions(await records.versions({record.entity for record in found if record.key}))
    return [versions.numbered(record) for record in found]
