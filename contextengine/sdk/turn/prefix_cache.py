"""What a conversation's last request held, so that the next can start with all of it."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial

from cachetools import LRUCache

from contextengine.config.settings import Settings
from contextengine.core.blocks import Block, Form, Ref
from contextengine.core.errors import StoreError
from contextengine.core.payloads import Json, digest
from contextengine.sdk.turn.history import Cuts
from contextengine.sdk.turn.request import TurnRequest
from contextengine.sdk.turn.tool_list import Listed
from contextengine.search.analyser import is_small_talk
from contextengine.store.records.queries import RecordStore
from contextengine.store.turns.archive import Origin, TurnStore
from contextengine.store.turns.tables import SENT, SENT_IN_A_SESSION

log = logging.getLogger(__name__)

_CACHED_CHARACTERS = 50_000_000
_CHARACTERS_AN_ENTRY = 5000
_LOOKED_BACK = 200  # exchanges
_ERASED = "it has been erased, or may no longer be read"


@dataclass(frozen=True)
class SentPrefix:
    length: int
    """In exchanges."""
    room: int
    tools: Sequence[Listed]
    notes: Sequence[Block]
    """Each with the one form that was sent, and its place."""
    cuts: Cuts
    bindings: Mapping[int, str]
    """By the place of an answer: the hash of the request that it answered. Empty if that cannot be told."""
    given: str
    """The hash of what the caller added to the last request. Empty if two conversations differed in that."""


class PrefixCache:
    """It is keyed by content, so a caller need not name its conversation. The store has it for other processes."""

    def __init__(
        self, settings: Settings, store: TurnStore, records: RecordStore, redact: Callable[[str], str]
    ) -> None:
        self._settings = settings
        self._store = store
        self._records = records
        self._redact = redact
        self._by_prefix: LRUCache[str, SentPrefix] = LRUCache(_CACHED_CHARACTERS, _size)

    def is_stored(self, request: TurnRequest) -> bool:
        return bool(self._settings.turn_days or request.context.session)

    async def before(self, request: TurnRequest, origin: Origin) -> SentPrefix | None:
        """What the latest earlier request held. Not this one's own, so that assembling twice gives one prompt."""
        names = request.prefixes[1 : request.answered + request.is_continued]
        sent = await self._latest(request, origin, names)
        if sent is None or not sent.notes:
            return sent
        ids = {ref.id for note in sent.notes for ref in note.refs}
        found = await self._records.read(replace(origin.scope, entities=None), lambda records: records.get(ids))
        readable = {record.id for record in found}
        return replace(sent, notes=[_checked(note, readable, sent, request) for note in sent.notes])

    async def keep(self, request: TurnRequest, origin: Origin, sent: SentPrefix) -> None:
        """Two conversations may be alike up to here. It is then not known whose request an answer belongs to."""
        name, end = request.prefixes[request.answered], request.answered
        # This process's is read last, with no wait before the write, since two such turns may run at once.
        for other in filter(None, [await self._latest(request, origin, [name]), self._by_prefix.get(name)]):
            if other.bindings.get(end) != sent.bindings[end]:
                sent = replace(sent, bindings={**sent.bindings, end: ""})
            if other.given != sent.given:
                sent = replace(sent, given="")
        if _size(sent) < _CACHED_CHARACTERS:
            self._by_prefix[name] = sent
        if not self.is_stored(request):
            return
        kind = SENT_IN_A_SESSION if request.context.session else SENT
        ids = [digest([kind, request.prefixes[0], note.id, note.forms[0].text]) for note in sent.notes]
        notes = {id: (kind, partial(self._note_json, note)) for id, note in zip(ids, sent.notes, strict=True)}
        try:
            await self._store.keep_sent(origin, _id(name), kind, _outline(sent, ids), notes)
        except StoreError as error:
            log.warning("Another process will not know what this turn sent. %s", error)

    async def _latest(self, request: TurnRequest, origin: Origin, names: Sequence[str]) -> SentPrefix | None:
        here = max((at for at, name in enumerate(names) if name in self._by_prefix), default=-1)
        held = self._by_prefix[names[here]] if here >= 0 else None
        later = list(map(_id, names[max(here, 0) :][-_LOOKED_BACK:])) if self.is_stored(request) else []
        outlines = await self._store.texts(origin.scope, later)
        outline = next((outlines[id] for id in reversed(later) if id in outlines), None)
        # This process's own copy is not redacted, so it is the better one unless another process has gone on.
        if outline is None or (
            held and (held.bindings, held.given) == (_by_place(outline["bindings"]), outline["given"])
        ):
            return held
        texts = await self._store.texts(origin.scope, [id for id, _ in outline["notes"]])
        return SentPrefix(
            outline["length"],
            outline["room"],
            [Listed(*tool) for tool in outline["tools"]],
            [_note(texts.get(id), place) for id, place in outline["notes"]],
            Cuts(outline["folded"], _by_place(outline["forms"]), outline["by_count"]),
            _by_place(outline["bindings"]),
            outline["given"],
        )

    def _note_json(self, note: Block) -> Json:
        [form] = note.forms
        texts = {"id": note.id, "provenance": note.provenance, "text": form.text}
        about = {"kind": note.kind, "tokens": form.tokens, "refs": note.refs, "expires": note.expires}
        return {**{key: self._redact(text) for key, text in texts.items()}, **about}


def _id(prefix: str) -> str:
    return f"sent-{prefix}"


def _size(sent: SentPrefix) -> int:
    return _CHARACTERS_AN_ENTRY + 50 * len(sent.cuts.forms) + sum(len(note.forms[0].text) for note in sent.notes)


def _outline(sent: SentPrefix, notes: Sequence[str]) -> Json:
    """It holds no text, so it outlives an erasure, after which the next request has to know that its start differs."""
    return {
        **{name: getattr(sent, name) for name in ("length", "room", "tools", "bindings", "given")},
        "notes": [[id, note.place] for id, note in zip(notes, sent.notes, strict=True)],
        **asdict(sent.cuts),
    }


def _by_place(stored: Json) -> dict[int, str]:
    return {int(place): value for place, value in stored.items()}


def _note(stored: Json | None, place: int) -> Block:
    if stored is None:
        return Block("note", "note", (Form("full", "", 0),), ruled_out=1, why=_ERASED, place=place)
    forms, refs = (Form("full", stored["text"], stored["tokens"]),), tuple(Ref(*ref) for ref in stored["refs"])
    about = {name: stored[name] for name in ("provenance", "expires")}
    return Block(stored["id"], stored["kind"], forms, refs=refs, place=place, **about)


def _checked(note: Block, readable: set[str], sent: SentPrefix, request: TurnRequest) -> Block:
    why = ""
    if any(ref.id not in readable for ref in note.refs):
        why = _ERASED
    elif not sent.given and (note.place or 0) >= sent.length - 1:
        why = "another conversation has the same messages, and was given other notes"
    elif note.provenance == "caller" and note.forms[0].text not in request.memory and _may_be_anyones(request, sent):
        why = "with no `entity_id`, this greeting may have been another person's"
    return replace(note, forms=(Form("full", "", 0),), refs=(), ruled_out=1, why=why) if why else note


def _may_be_anyones(request: TurnRequest, sent: SentPrefix) -> bool:
    """Whether only a greeting was sent, and its answer may be a canned one, for which nothing was assembled."""
    if request.context.entity or request.context.session or sent.length != request.first + 1:
        return False
    answer = (part for exchange in request.exchanges[sent.length : sent.length + 1] for part in exchange.parts)
    return is_small_talk(request.exchanges[request.first].text) and all(part["type"] == "text" for part in answer)
