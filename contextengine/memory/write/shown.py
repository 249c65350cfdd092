"""Which restricted records a caller has been shown, so that a turn is restricted only by those."""

import time
from collections.abc import Collection, Iterable

from cachetools import TTLCache

from contextengine.core.payloads import digest
from contextengine.core.records import Record, Visibility
from contextengine.core.scope import Scope
from contextengine.search.analyser import terms

_TURN_SECONDS = 3600
_MOST_TURNS = 10_000
_MESSAGE_CHARACTERS = 300

Who = tuple[str, str | None]
"""A workspace and a role."""


class Shown:
    """A turn is known by its user's message, if this process has searched memory for that.

    It runs from the end of the caller's last turn about the entity.
    """

    def __init__(self) -> None:
        self._ended: TTLCache[tuple[Who, str], float] = TTLCache(_MOST_TURNS, _TURN_SECONDS)
        self._began: TTLCache[tuple[Who, str, str], float] = TTLCache(_MOST_TURNS, _TURN_SECONDS)
        self._restricted: dict[Who, dict[tuple[str, Visibility], float]] = {}

    def searched(self, scope: Scope, message: str, entities: Iterable[str]) -> None:
        if key := _key(message):
            for entity in entities:
                self._began.setdefault((_who(scope), entity, key), self._ended.get((_who(scope), entity), -1))

    def note(self, scope: Scope, records: Iterable[Record]) -> None:
        moment = time.monotonic()
        limited = (record for record in records if record.visibility is not None and record.kind != "handoff")
        if found := {(record.entity, record.visibility): moment for record in limited}:
            earlier = self._restricted.get(_who(scope), {}).items()
            self._restricted[_who(scope)] = {key: at for key, at in earlier if at > moment - 2 * _TURN_SECONDS} | found

    def end_turn(self, scope: Scope, message: str, entities: Collection[str]) -> list[Visibility] | None:
        """The readers of what was shown of these entities in the turn. None if the turn is not known."""
        who = _who(scope)
        began = {name: at for name in entities if (at := self._began.get((who, name, _key(message)))) is not None}
        self._ended.update({(who, entity): time.monotonic() for entity in entities})
        if began.keys() != set(entities):
            return None
        shown = self._restricted.get(who, {}).items()
        return [readers for (entity, readers), at in shown if entity in began and at >= began[entity]]


def _who(scope: Scope) -> Who:
    return scope.workspace, scope.role


def _key(message: str) -> str:
    """Empty for a message with no words."""
    found = terms(message.strip()[:_MESSAGE_CHARACTERS])
    return digest(found) if found else ""
