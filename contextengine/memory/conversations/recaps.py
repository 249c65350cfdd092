"""The rolling summary of a conversation's older messages. It is stored under a name for what it covers."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from contextengine.core.blocks import Block, Form
from contextengine.core.events import Events
from contextengine.core.payloads import storable
from contextengine.core.turns import RecordStored
from contextengine.memory.model import MemoryModel
from contextengine.models.messages.pairing import Exchange
from contextengine.models.messages.parts import described
from contextengine.packing.forms import clip
from contextengine.packing.packer import pack
from contextengine.store.turns.archive import Origin, TurnStore

_TASK = (
    "Rewrite the earlier summary of a conversation so that it also covers the new messages, in at most 400 words. Keep "
    "every requirement of the user's, what was done and found, names, figures, decisions and whatever is still open. "
    "Add nothing that they do not say. Answer with the summary alone."
)
_READ_AT_ONCE = 200_000  # characters
_CHARACTERS = 2400
_LINE_CHARACTERS = 240
_LINES_WEIGHED = 200


@dataclass(frozen=True, order=True)
class Recap:
    folded: int = 0
    """How many exchanges it stands for."""
    text: str = ""


class Recaps:
    """Finds or writes the summary that stands in for a conversation's older messages."""

    def __init__(self, store: TurnStore, model: MemoryModel, events: Events, redact: Callable[[str], str]) -> None:
        self._store = store
        self._model = model
        self._events = events
        self._redact = redact

    async def latest(self, origin: Origin, prefixes: Sequence[str], *, by_count: bool) -> Recap:
        """`prefixes[n]` names the first n exchanges. `by_count` takes only summaries that a threshold called for."""
        places = {_name(prefix, kind): at for at, prefix in enumerate(prefixes) for kind in {True, by_count} if at}
        stored = await self._store.texts(origin.scope, list(places))
        return max((Recap(places[name], text) for name, text in stored.items()), default=Recap())

    async def of(
        self,
        origin: Origin,
        folded: Sequence[Exchange],
        prefixes: Sequence[str],
        shown: Collection[int],
        *,
        by_count: bool,
    ) -> str:
        """The summary of a conversation's first exchanges. Those at the `shown` places stay in the prompt too."""
        if stored := await self._store.texts(origin.scope, [name := _name(prefixes[len(folded)], by_count)]):
            return str(stored[name])
        last = await self.latest(origin, prefixes[: len(folded)], by_count=by_count)
        text = await self._by_the_model(origin, last.text, folded[last.folded :])
        if text is None:
            new = [exchange for at, exchange in enumerate(folded) if at >= last.folded and at not in shown]
            text = await asyncio.to_thread(self._by_rule, last.text, new)
        self._events.publish(RecordStored(origin.scope, "summary", name))
        return await self._store.keep_summary(origin, name, text)

    async def _by_the_model(self, origin: Origin, summary: str, new: Sequence[Exchange]) -> str | None:
        """It reads every word, in as many calls as that takes."""
        if not self._model.name:
            return None
        whole = await asyncio.to_thread(lambda: self._redact(transcript(new)))
        for start in range(0, len(whole), _READ_AT_ONCE):
            material = (
                f"Earlier summary:\n{summary or 'None.'}\n\nNew messages:\n{whole[start : start + _READ_AT_ONCE]}"
            )
            summary = storable(await self._model.text("memory_summary", origin.scope, _TASK, material, 1000) or "")
            if not summary:
                return None
        return self._redact(summary)

    def _by_rule(self, summary: str, new: Sequence[Exchange]) -> str:
        """What the user said, and then the latest of what the assistant said and did. Results are left out."""
        users = [at for at, exchange in enumerate(new) if exchange.role == "user"][-_LINES_WEIGHED:]
        weighed = [new[at] for at in sorted({*users, *range(len(new))[-_LINES_WEIGHED:]})]
        lines = [*summary.splitlines(), *filter(None, map(self._line, weighed))]
        blocks = [
            Block(str(at), "line", (Form("full", line, len(line) + 1),), at, priority=line.startswith("user: "))
            for at, line in enumerate(lines)
        ]
        return "\n".join(form.text for _, form in pack(blocks, _CHARACTERS).chosen)

    def _line(self, exchange: Exchange) -> str:
        size = _CHARACTERS // 2 if exchange.role == "user" else _LINE_CHARACTERS
        failed = any(result.get("is_error") for result in exchange.results)
        # Redacted before it is cut, as half a secret is no longer recognised.
        text = clip(self._redact(described(exchange.parts)[: size * 8]), size)
        return text and f"{exchange.role}: {text}{' (failed)' if failed else ''}"


def _name(prefix: str, by_count: bool) -> str:
    return prefix if by_count else f"summary-{prefix}"


def transcript(exchanges: Sequence[Exchange]) -> str:
    return "\n\n".join(f"{exchange.role}: {exchange.text}" for exchange in exchanges)
