"""Keeps the index in step with the catalog."""

import asyncio
from collections.abc import Mapping, Sequence

from contextengine.catalog.inventory import Inventory, View
from contextengine.core.background import Background
from contextengine.core.tools import BUILTIN_SERVER, Tool
from contextengine.models.embedder import Embedder
from contextengine.routing.index.tool_index import ToolIndex
from contextengine.routing.index.vectors import Views, carried_over
from contextengine.search.vectors import Progress, computed_vectors, stored_vectors
from contextengine.store.catalog.vectors import VectorCache


class Indexer:
    def __init__(self, view: View, embedder: Embedder, cache: VectorCache, like: "Indexer | None" = None) -> None:
        self.on_progress: Progress = lambda done, total: None
        self._view = view
        self._like = like
        self._embedder = embedder
        self._cache = cache
        self._background = Background()
        self._building = asyncio.Lock()
        self._inventory: Inventory | None = None
        self._index: ToolIndex | None = None
        self._embedding: asyncio.Task[None] | None = None

    async def current(self) -> ToolIndex:
        """Always searchable by text. Its vectors follow in the background."""
        async with self._building:
            inventory = self._view.inventory
            if self._index is None or inventory is not self._inventory:
                self._index = await self._built(inventory)
                self._inventory = inventory
            return self._index

    async def finished(self) -> ToolIndex:
        """Waits for the model and the vectors too."""
        await self._embedder.wait()
        while True:
            index = await self.current()
            assert self._embedding
            await asyncio.wait([self._embedding])
            if index is await self.current():
                return index

    async def close(self) -> None:
        await self._background.close()

    async def _built(self, inventory: Inventory) -> ToolIndex:
        # The listed built-ins are in front of the model already.
        tools = tuple(tool for tool in inventory.tools if not (tool.server == BUILTIN_SERVER and tool.pinned))
        descriptions = {server.name: server.description for server in self._view.servers}
        if self._index and (tools, descriptions) == (self._index.tools, self._index.descriptions):
            return self._index
        index = await asyncio.to_thread(
            _successor, self._index or (self._like._index if self._like else None), tools, descriptions
        )
        if self._embedding:
            self._embedding.cancel()
        self._embedding = self._background.spawn(self._embed(index))
        return index

    async def _embed(self, index: ToolIndex) -> None:
        if self._embedder.problem or not self._embedder.name:
            return
        views = await asyncio.to_thread(Views, index.tools)
        # What is stored is read while the model loads, so that ranking is hybrid the moment that it has.
        vectors = await stored_vectors(views.descriptions + views.details, self._embedder.name, self._cache)
        index.tool_vectors = await asyncio.to_thread(views.tool_vectors, vectors)
        for texts in (views.descriptions, views.details):
            if (missing := [text for text in texts if text not in vectors]) and await self._embedder.wait():
                vectors |= await computed_vectors(missing, self._embedder, self._cache, self.on_progress)
                index.tool_vectors = await asyncio.to_thread(views.tool_vectors, vectors)


def _successor(old: ToolIndex | None, tools: Sequence[Tool], descriptions: Mapping[str, str]) -> ToolIndex:
    index = ToolIndex(tools, descriptions)
    index.tool_vectors = carried_over(old, tools) if old else None
    return index
