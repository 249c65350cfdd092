"""Write-back: turns what was said and what tools returned into facts and events."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from contextengine.core.errors import CallRefused
from contextengine.core.payloads import Json, as_object, compact, one_line
from contextengine.core.records import ID_PATTERN, Record, Visibility, includes, shared_by
from contextengine.core.redaction import redact
from contextengine.core.scope import Scope
from contextengine.core.tools import result_text
from contextengine.memory.fields import checked
from contextengine.memory.model import MemoryModel
from contextengine.memory.recall.finder import RecordFinder
from contextengine.memory.write.linking import RELATIONS, stated_links
from contextengine.memory.write.writer import Draft, Writer
from contextengine.models.messages.values import plain
from contextengine.packing.forms import clip
from contextengine.store.records.queries import Records, RecordStore

_TASK = f"""Extract what is worth remembering about the entity in later conversations. Answer with JSON only:
{{"facts": [{{"key": "...", "value": "...", "tool": null, "relations": [], "replaces": []}}],
 "events": [{{"text": "...", "time": null, "tool": null, "relations": [], "replaces": []}}]}}
A fact stays true until it changes. Its key is short and in snake_case; reuse a known key for the same thing.
An event happened once. Its text stands alone, and its time is ISO 8601 if it is known.
"tool" names the tool whose result says so, if one does. {RELATIONS}
"replaces" has the ids of the earlier notes that the item makes untrue. A note that still holds is not replaced.
Leave out small talk, guesses and secrets. Empty lists are a good answer."""

_MOST_ITEMS = 50
_MOST_KEYS = 100
_MOST_NOTES = 10
_NOTE_CHARACTERS = 400
_MOST_RESULTS = 20
_MESSAGE_CHARACTERS = 20_000
_RESULT_CHARACTERS = 8000
_KEPT_RESULT_CHARACTERS = 1000
_REDACTED_BEYOND = 5
"""A text is redacted to this many times the length that is kept, as half a secret is no longer recognised."""


@dataclass(frozen=True)
class Turn:
    began: datetime
    user: str = ""
    assistant: str = ""
    results: Sequence[tuple[str, str]] = ()
    """Each tool's name, and what it returned."""


@dataclass
class WrittenBack:
    records: list[Record] = field(default_factory=list)
    unchanged: int = 0
    """Memory held these already."""
    reasons: list[str] = field(default_factory=list)
    """Why each rejected item was: its form, the write policy, or an erasure."""
    restricted: str | None = None
    """Who alone may read the records, and why, if the caller did not ask for that."""

    @property
    def written(self) -> int:
        return len(self.records)

    @property
    def rejected(self) -> int:
        return len(self.reasons)


class Extractor:
    """Writes a turn to memory: the facts and events that a model finds in it, or else the turn itself."""

    def __init__(self, store: RecordStore, writer: Writer, model: MemoryModel, finder: RecordFinder) -> None:
        self._store = store
        self._finder = finder
        self._writer = writer
        self._model = model

    async def safe_readers(
        self, scope: Scope, entities: Sequence[str], turn: Turn, shown: Sequence[Visibility] | None
    ) -> Visibility:
        """The roles that may read all that a turn may repeat: what it was `shown`, and any record whose id it has.

        Where it is not known what it was shown, that is anything which its role could recall of these entities.
        """
        cited = ID_PATTERN.findall(" ".join([turn.user, turn.assistant, *(text for _, text in turn.results)]))

        async def read(records: Records) -> list[Record]:
            restricted = [r for entity in (entities if shown is None else ()) for r in await records.restricted(entity)]
            return [*await records.get(set(cited)), *(record for record in restricted if record.kind != "handoff")]

        return shared_by([*(shown or ()), *(record.visibility for record in await self._store.read(scope, read))])

    async def write_back(
        self, scope: Scope, entity: str, turn: Turn, visibility: Sequence[str] | None, sources: Sequence[str] = ()
    ) -> WrittenBack:
        """If no model gives an answer, the turn itself is kept as an event."""
        outcome = WrittenBack()
        if not (transcript := await asyncio.to_thread(_transcript, turn, _RESULT_CHARACTERS)):
            return outcome
        answer, earlier = None, {}
        if self._model.name:
            earlier = await self._earlier_notes(scope, entity, transcript, visibility, sources)
            answer = await self._ask(scope, entity, turn, transcript, earlier.values())
        tools = [name for name, _ in turn.results]
        sole_tool = tools[0] if len(tools) == 1 and not turn.user and not turn.assistant else None
        if answer is None:
            kept = await asyncio.to_thread(_transcript, turn, _KEPT_RESULT_CHARACTERS)
            answer = {"events": [{"text": kept}]}
        for place, (given, item) in enumerate(_items(answer)):
            try:
                if place >= _MOST_ITEMS:
                    raise CallRefused(f"One turn writes at most {_MOST_ITEMS} records.")
                source = sole_tool or (item["tool"] if item.get("tool") in tools else None)
                named = item["replaces"] if isinstance(item.get("replaces"), list) else ()
                # What a tool said does not undo a pin.
                replaced = [id for id, note in earlier.items() if id in named and not (source and note.pinned)]
                draft = checked(Draft, {**given, "visibility": visibility, "replaces": replaced or None})
                links = stated_links(item.get("relations"), draft.record(entity, scope.role))
                stored = await self._writer.remember(
                    scope, entity, draft, source=source, sources=sources, links=links, began=turn.began
                )
            except CallRefused as refusal:
                outcome.reasons.append(str(refusal))
                continue
            outcome.records += [stored.record] if stored.added else []
            outcome.unchanged += not stored.added
        return outcome

    async def _earlier_notes(
        self, scope: Scope, entity: str, transcript: str, visibility: Sequence[str] | None, sources: Sequence[str]
    ) -> dict[str, Record]:
        """Those that the turn may correct. The model may repeat them, so all of the turn's readers can read each."""
        indexes = await self._finder.indexes_for(scope, entity, entity, "")
        readers = None if visibility is None or sources else (*visibility, *filter(None, [scope.role]))
        found = await self._finder.similar_notes(scope, indexes, transcript, _MOST_NOTES)
        return {note.id: note for note in found if includes(note.visibility, readers)}

    async def _ask(
        self, scope: Scope, entity: str, turn: Turn, transcript: str, notes: Iterable[Record]
    ) -> Json | None:
        stated = await self._store.read(scope, lambda records: records.versions([entity]))
        known = [version.key for version in sorted(stated, key=lambda v: -v.written) if version.kind == "fact"]
        keys = list(dict.fromkeys(known))[:_MOST_KEYS]
        material = f"Entity: {entity}\nNow: {turn.began:%Y-%m-%dT%H:%MZ}\nKnown keys: {compact(keys)}\n"
        if listed := {note.id: clip(note.text, _NOTE_CHARACTERS) for note in notes}:
            material += f"Earlier notes: {compact(listed)}\n"
        material += f"\n{transcript}"
        answer = await self._model.json("memory_write_back", scope, _TASK, material, 3000)
        return answer if answer and any(isinstance(answer.get(name), list) for name in ("facts", "events")) else None


def named_result(result: object) -> tuple[str, str]:
    """From a text, a `(tool, result)` pair, an MCP result, or a message with `name` and `content`.

    Only as much is kept as can be used, since the result may have to wait its turn.
    """
    match result:
        case (str() as name, inner):
            text = named_result(inner)[1]
        case {"content": str() as text}:
            name = _tool_of(result)
        case {"content": list()} | {"structuredContent": _} if isinstance(result, dict):
            structured = result.get("structuredContent")
            name, text = _tool_of(result), result_text(result) or ("" if structured is None else compact(structured))
        case _:
            name, text = _tool_of(result), result if isinstance(result, str) else compact(plain(result))
    return one_line(name), text[: _RESULT_CHARACTERS * _REDACTED_BEYOND]


def _tool_of(result: object) -> str:
    name = as_object(result).get("name") or as_object(result).get("tool")
    return name if isinstance(name, str) else "tool"


def _transcript(turn: Turn, result_characters: int) -> str:
    parts = [("User", turn.user, _MESSAGE_CHARACTERS), ("Assistant", turn.assistant, _MESSAGE_CHARACTERS)]
    parts += [(f"Tool {name}", text, result_characters) for name, text in turn.results[:_MOST_RESULTS]]
    return "\n".join(
        f"{who}: {clip(redact(text[: size * _REDACTED_BEYOND]), size)}" for who, text, size in parts if text.strip()
    )


def _items(answer: Json) -> Iterator[tuple[Json, Json]]:
    """The fields of each draft, and the item that they came from. The model has no say in entity or visibility."""

    def listed(name: str) -> list[Any]:
        return found if isinstance(found := answer.get(name), list) else []

    for item in map(as_object, listed("facts")):
        value = item.get("value", item.get("text"))
        text = value if value is None or isinstance(value, str) else compact(value)
        yield {"kind": "fact", "key": item.get("key"), "text": text}, item
    for event in listed("events"):
        item = {"text": event} if isinstance(event, str) else as_object(event)
        yield {"kind": "event", "text": item.get("text"), "time": item.get("time")}, item
