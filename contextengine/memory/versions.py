"""Which version of a key is current, and who disagrees. Each reader gets the answer from the versions that it may see.

The rule: the value written last is the current one, unless it was given an earlier time. A note is current until a
record replaces it. A role or tool whose own last value is another is in conflict with the current one, until it
states that value or its own expires.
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
        self._replaced_by: dict[str, str] = {}
        self._replacing: dict[str, tuple[str, ...]] = {}
        for version in sorted(versions, key=lambda v: (v.moment, v.written, v.seq)):
            if version.replaces:
                self._replacing[version.id] = version.replaces
            self._replaced_by |= dict.fromkeys(version.replaces, version.id)
            if version.key is None:
                continue
            history = self._histories.setdefault(_subject(version), [])
            history.append(version)
            self._places[version.id] = (history, len(history))

    def of(self, record: Record) -> Sequence[KeyVersion]:
        """The versions of the record's key, oldest first."""
        return self._histories.get(_subject(record), ())

    def numbered(self, record: Record) -> Record:
        return replace(record, version=self._places[record.id][1]) if record.id in self._places else record

    def latest(self, id: str) -> str:
        passed = set()
        while id in self._replaced_by and id not in passed:  # an import may hold a circle
            passed.add(id)
            id = self._replaced_by[id]
        return self._places[id][0][-1].id if id in self._places else id

    def before(self, id: str) -> list[str]:
        """What it directly replaced: its key's previous version, and the notes that it names."""
        history, number = self._places.get(id, ([], 0))
        return [*([history[number - 2].id] if number > 1 else []), *self._replacing.get(id, ())]

    def after(self, id: str) -> str | None:
        """What directly replaced it."""
        history, number = self._places.get(id, ([], 0))
        return history[number].id if number < len(history) else self._replaced_by.get(id)

    def lineage(self, id: str) -> list[str]:
        """The current record that it leads to, and then all that led to that one, nearest first."""
        found = [self.latest(id)]
        seen = set(found)
        for later in found:
            earlier = [other for other in self.before(later) if other not in seen]
            seen.update(earlier)
            found += earlier
        return found

    def outdated(self) -> tuple[list[str], list[str]]:
        """The superseded ids: those that a search leaves out, and those that lead it to the current record."""
        disputed = {
            rival.id for history in self._histories.values() if history[1:] for rival in self.rivals(history[-1].id)
        }
        earlier = (version.id for history in self._histories.values() for version in history[:-1])
        return [id for id in earlier if id not in disputed], [*disputed, *self._replaced_by]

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
