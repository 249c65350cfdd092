"""What a client would pay to list every tool, which is what routing saves it."""

import asyncio
from itertools import groupby

from contextengine.core.payloads import compact
from contextengine.core.tools import BUILTIN_SERVER
from contextengine.models.tokens import Tokenizer
from contextengine.routing.catalog import Inventory


class ListingCost:
    """Counts each server's tools once, so that a change costs only its own server's share."""

    def __init__(self) -> None:
        self._counting = asyncio.Lock()
        self._counted: tuple[Inventory, Tokenizer] | None = None
        self._shares: dict[tuple[str, ...], int] = {}

    async def of(self, inventory: Inventory, tokenizer: Tokenizer) -> int:
        async with self._counting:
            if self._counted != (inventory, tokenizer):
                self._shares = await asyncio.to_thread(self._count, inventory, tokenizer)
                self._counted = (inventory, tokenizer)
            return sum(self._shares.values())

    def _count(self, inventory: Inventory, tokenizer: Tokenizer) -> dict[tuple[str, ...], int]:
        shares = {}
        for server, tools in groupby(inventory.tools, lambda tool: tool.server):
            if server != BUILTIN_SERVER:
                own = list(tools)
                key = (tokenizer.name, *(tool.name + tool.revision for tool in own))
                shares[key] = self._shares.get(key) or tokenizer.count(",".join(compact(t.listed) for t in own))
        return shares
