"""Keeps each turn's blocks, so that the packer can be run on them again."""

import json
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from contextengine.config.settings import Settings
from contextengine.core.blocks import Block, Form, Pack, Ref
from contextengine.core.errors import InputError, StoreError
from contextengine.core.payloads import Json, compact, digest, one_line
from contextengine.core.records import Record
from contextengine.core.scope import Scope
from contextengine.models.messages.parts import redacted, redacted_value
from contextengine.packing.packer import pack
from contextengine.sdk.turn.blocks import CALLER, HISTORY, MESSAGE, STRUCTURAL, SUMMARY, TOOL
from contextengine.sdk.turn.request import TurnRequest
from contextengine.store.records.queries import RecordStore
from contextengine.store.turns.archive import Origin, TurnStore
from contextengine.store.turns.tables import BLOCK, SUMMARY_BLOCK

log = logging.getLogger(__name__)

_PRUNE_SECONDS = 3600.0
_DAY = 86_400
_SUMMARY_DAYS = 90
_NUMBERS = ("score", "priority", "required", "expires", "ruled_out", "place")


@dataclass(frozen=True)
class Replay:
    """`pack` has the turn's own decisions. Its texts are redacted, and those that are gone are empty."""

    pack: Pack
    erased: list[str]
    """The ids of the records, and of the blocks that had none, which the turn drew on and which are gone."""
    expired: list[str]
    """Those that have expired since the turn."""


class Archive:
    """Stores each turn's blocks, and replays a stored turn."""

    def __init__(
        self,
        settings: Settings,
        store: TurnStore,
        records: RecordStore,
        redact: Callable[[str], str],
    ) -> None:
        self._settings = settings
        self._store = store
        self._records = records
        self._redact = redact
        self._next_pruning: dict[str, float] = {}

    async def keep(self, request: TurnRequest, origin: Origin, packed: Pack) -> None:
        """A turn does not fail because it cannot be kept."""
        blocks = [d.block for d in packed.decisions]
        names = [digest([request.prefixes[0], b.provenance, b.refs, [f.text for f in b.forms]]) for b in blocks]
        listed = [_outline(block, name, self._redact) for block, name in zip(blocks, names, strict=True)]
        texts = {
            name: (SUMMARY_BLOCK if block.kind == SUMMARY else BLOCK, partial(self._texts, block))
            for block, name in zip(blocks, names, strict=True)
        }
        try:
            if self._settings.turn_days:
                body = {"budget": packed.budget, "now": request.began, "blocks": listed}
                foreign = compact([[b.id, b.why, b.refs] for b in blocks if b.kind not in STRUCTURAL])
                await self._store.save(origin, request.turn, body, self._redact(foreign), texts)
            await self._prune(origin.scope.workspace)
        except StoreError as error:
            log.warning("The turn cannot be replayed. %s", error)

    async def replay(self, scope: Scope, id: str) -> Replay:
        if (turn := await self._store.turn(scope, one_line(str(id)))) is None:
            days = f"{self._settings.turn_days:g}"
            raise InputError(f"There is no such turn. Give a context's `id`; turns are kept for {days} days.")
        listed, then = turn["blocks"], turn["now"]
        texts = await self._store.texts(scope, [block["texts"] for block in listed])
        async with self._records.reading(scope) as records:
            found = {r.id: r for r in await records.get([ref[0] for block in listed for ref in block["refs"]])}
        packed = pack([_block(block, texts.get(block["texts"])) for block in listed], turn["budget"], then)
        erased, expired = [], []
        for decision, outline in zip(packed.decisions, listed, strict=True):
            block = decision.block
            ids = [ref.id for ref in block.refs]
            if block.expires is not None and then < block.expires <= time.time():
                expired += ids or [block.id]
            elif gone := [id for id in ids if id not in found]:
                erased += gone
            elif outline["texts"] not in texts:
                erased.append(block.id)
            expired += [id for id in ids if id in found and _expired_since(found[id], then)]
        return Replay(packed, list(dict.fromkeys(erased)), list(dict.fromkeys(expired)))

    def _texts(self, block: Block) -> Json:
        """The ids are there so that erasing a record finds the copies of it."""
        forms = [self._without_secrets(block.kind, form.text) for form in block.forms]
        return {"provenance": self._redact(block.provenance), "forms": forms, "records": [ref.id for ref in block.refs]}

    def _without_secrets(self, kind: str, text: str) -> str:
        if kind in (HISTORY, MESSAGE):
            return compact([{**said, "content": redacted(said["content"], self._redact)} for said in json.loads(text)])
        return compact(redacted_value(json.loads(text), self._redact)) if kind in (TOOL, CALLER) else self._redact(text)

    async def _prune(self, workspace: str) -> None:
        if (now := time.time()) >= self._next_pruning.get(workspace, 0):
            self._next_pruning[workspace] = now + _PRUNE_SECONDS
            await self._store.prune(workspace, now - self._settings.turn_days * _DAY, now - _SUMMARY_DAYS * _DAY)


def _outline(block: Block, texts: str, redact: Callable[[str], str]) -> Json:
    forms = [[form.name, form.tokens] for form in block.forms]
    numbers = {name: getattr(block, name) for name in _NUMBERS}
    named = {"id": redact(block.id), "kind": block.kind, "why": block.why, "refs": block.refs}
    return {**named, **numbers, "forms": forms, "texts": texts}


def _block(outline: Json, texts: Json | None) -> Block:
    forms = (
        Form(name, texts["forms"][at] if texts else "", tokens) for at, (name, tokens) in enumerate(outline["forms"])
    )
    return Block(
        outline["id"],
        outline["kind"],
        tuple(forms),
        provenance=texts["provenance"] if texts else "",
        refs=tuple(Ref(*ref) for ref in outline["refs"]),
        why=outline["why"],
        **{name: outline[name] for name in _NUMBERS if name in outline},
    )


def _expired_since(record: Record, moment: float) -> bool:
    return record.expired and record.expires is not None and record.expires.timestamp() > moment
