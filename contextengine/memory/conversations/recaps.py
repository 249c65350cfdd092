"""The rolling summary of a conversation's older messages. It is stored under a name for what it covers."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from contextengine.config.settings import Settings
from contextengine.core.events import Events
from contextengine.core.turns import RecordStored
from contextengine.memory.model import MemoryModel
from contextengine.memory.recall.summaries import summarise_lines
from contextengine.models.messages.pairing import Exchange
from contextengine.packing.forms import clip
from contextengine.store.turns.archive import Origin, TurnStore


@dataclass(frozen=True)
class Recap:
    folded: int = 0
    """How many exchanges it stands for."""
    text: str = ""


class Recaps:
    """Finds or writes the summary that stands in for a conversation's older messages."""

    def __init__(
        self, settings: Settings, store: TurnStore, model: MemoryModel, events: Events, redact: Callable[[str], str]
    ) -> None:
        self._settings = settings
        self._store = store
        self._model = model
        self._events = events
        self._redact = redact

    async def of(self, origin: Origin, earlier: Sequence[Exchange], prefixes: Sequence[str]) -> Recap:
        """`prefixes[n]` names the first n exchanges. A new summary is due when too many messages follow the last."""
        threshold, sizes = self._settings.compaction_threshold, [len(exchange.messages) for exchange in earlier]
        if sum(sizes) <= threshold:
            return Recap()
        end = _fold_point(earlier, min(self._settings.compaction_keep_recent, threshold))
        stored = await self._store.texts(origin.scope, prefixes[1 : end + 1])
        last = next((Recap(at, stored[prefixes[at]]) for at in range(end, 0, -1) if prefixes[at] in stored), Recap())
        if end == last.folded or sum(sizes[last.folded :]) <= threshold:
            return last

        def lines(size: int) -> list[str]:
            # Redacted before it is cut, as half a secret is no longer recognised.
            return [f"{e.role}: {clip(self._redact(e.text[: size * 8]), size)}" for e in earlier[last.folded : end]]

        written = await summarise_lines(self._model, origin.scope, last.text, lines)
        text = await self._store.keep_summary(origin, prefixes[end], await asyncio.to_thread(self._redact, written))
        self._events.publish(RecordStored(origin.scope, "summary", prefixes[end]))
        return Recap(end, text)


def _fold_point(earlier: Sequence[Exchange], keep: int) -> int:
    """Leaves at least `keep` messages, and starts them with the user's if there is one close by."""
    end, kept = len(earlier), 0
    while end and kept < keep:
        end -= 1
        kept += len(earlier[end].messages)
    close_by = range(end, max(end - keep // 2 - 1, 0), -1)
    return next((at for at in close_by if at == len(earlier) or earlier[at].role == "user"), end)
