"""What a conversation's last prompt held, so that the next can start the same way.

It is only a cache: without it a turn is as right, and misses the provider's cache once.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cachetools import LRUCache

from contextengine.packing.steps import Cuts

_CONVERSATIONS = 2000


class Listed(NamedTuple):
    ruled_out: int
    wanted: float
    """The place in the conversation at which it was last asked for."""


@dataclass(frozen=True)
class SentPrefix:
    tools: Mapping[str, Listed]
    """In the order that they were sent."""
    cuts: Cuts


class PrefixCache:
    """What each conversation was last sent. It is keyed by content, so a caller need not name its conversation."""

    def __init__(self) -> None:
        self._by_prefix: LRUCache[str, SentPrefix] = LRUCache(_CONVERSATIONS)

    def before(self, prefixes: Sequence[str]) -> SentPrefix | None:
        """What the latest earlier turn was sent. Not this turn's own, so that assembling twice gives one prompt."""
        return next((self._by_prefix[name] for name in reversed(prefixes[:-1]) if name in self._by_prefix), None)

    def keep(self, prefixes: Sequence[str], sent: SentPrefix) -> None:
        self._by_prefix[prefixes[-1]] = sent
