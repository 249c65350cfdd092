"""What a conversation's last prompt held, so that the next can start the same way.

It is only a cache: without it a turn is as right, and misses the provider's cache once.
"""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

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
    """By the conversation's own content, so that a caller who keeps the history need not name it."""

    def __init__(self) -> None:
        self._by_prefix: OrderedDict[str, SentPrefix] = OrderedDict()

    def before(self, prefixes: Sequence[str]) -> SentPrefix | None:
        """Never the turn's own, so that asking again gives the same answer."""
        return next((self._by_prefix[name] for name in reversed(prefixes[:-1]) if name in self._by_prefix), None)

    def keep(self, prefixes: Sequence[str], sent: SentPrefix) -> None:
        self._by_prefix[prefixes[-1]] = sent
        self._by_prefix.move_to_end(prefixes[-1])
        if len(self._by_prefix) > _CONVERSATIONS:
            self._by_prefix.popitem(last=False)
