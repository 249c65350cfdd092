"""Token counts that routes need again and again: of cards, and of the list that routing saves a client."""

import asyncio
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import groupby

from contextengine.catalog.inventory import Inventory
from contextengine.core.background import yielding_gil
from contextengine.core.payloads import compact
from contextengine.core.tools import BUILTIN_SERVER
from contextengine.models.known_counts import KnownCounts

_REMEMBERED_CHARACTERS = 4000
_COUNTED_CHARACTERS = 500_000


@lru_cache(4)
def remembering(exact: Callable[[str], int]) -> Callable[[str], int]:
    """A token counter that caches short texts. A huge text counts as its bytes, an upper bound that takes no time."""
    remembered = lru_cache(2048)(exact)

    def count(text: str) -> int:
        if len(text) > _COUNTED_CHARACTERS:
            return len(text.encode("utf-8", "replace"))
        return remembered(text) if len(text) <= _REMEMBERED_CHARACTERS else exact(text)

    return count


class ListingCost:
    """What listing every downstream tool costs. It is counted by server, so a change recounts only that server."""

    def __init__(self) -> None:
        self.tools = 0
        self._counting = asyncio.Lock()
        self._counted: tuple[Inventory, str] | None = None
        self._shares: dict[tuple[str, ...], int] = {}

    async def of(self, inventory: Inventory, counts: KnownCounts, tokenizer: str) -> int:
        """`tokenizer` names the one that is in use."""
        async with self._counting:
            if self._counted != (inventory, tokenizer):
                self._shares = await counts.run(partial(self._count, inventory, tokenizer))
                self._counted = (inventory, tokenizer)
                self.tools = sum(tool.server != BUILTIN_SERVER for tool in inventory.tools)
            return sum(self._shares.values())

    def _count(self, inventory: Inventory, tokenizer: str, count: Callable[[str], int]) -> dict[tuple[str, ...], int]:
        shares = {}
        for server, tools in groupby(inventory.tools, lambda tool: tool.server):
            if server != BUILTIN_SERVER:
                own = list(tools)
                key = (tokenizer, *(tool.name + tool.revision for tool in own))
                definitions = (compact(tool.listed) for tool in yielding_gil(own))
                shares[key] = self._shares.get(key) or count(",".join(definitions))
        return shares
