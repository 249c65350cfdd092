"""The searchable form of the catalog, and keeping it in step."""

import asyncio
from collections.abc import Callable, Mapping, Sequence

from contextengine.core.background import Background
from contextengine.core.payloads import as_object
from contextengine.core.tools import BUILTIN_SERVER, Tool
from contextengine.downstream.fleet import Fleet
from contextengine.models.embedder import Embedder, Vectors
from contextengine.routing.catalog import Catalog, Inventory
from contextengine.search.analyser import spaced, terms
from contextengine.search.bm25 import Bm25
from contextengine.search.vectors import cached_vectors
from contextengine.store.vectors import VectorCache

_SERVER_CHARACTERS = 200
_TEXT_CHARACTERS = 4000

Progress = Callable[[int, int], None]


class ToolIndex:
    def __init__(self, tools: Sequence[Tool], descriptions: Mapping[str, str]) -> None:
        self.tools = tools
        self.descriptions = descriptions
        about = {server: terms(f"{server} {text[:_SERVER_CHARACTERS]}") for server, text in descriptions.items()}
        self.lexical = Bm25([about.get(tool.server, []) + terms(_searchable(tool)) for tool in tools])
        self.vectors: Vectors | None = None


class Indexer:
    def __init__(self, catalog: Catalog, fleet: Fleet, embedder: Embedder, cache: VectorCache) -> None:
        self.on_progress: Progress = lambda done, total: None
        self._catalog = catalog
        self._fleet = fleet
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
            inventory = self._catalog.inventory
            if self._index is None or inventory is not self._inventory:
                self._index = await self._built(inventory)
                self._inventory = inventory
            return self._index

    async def finished(self) -> ToolIndex:
        """Waits for the model and the vectors too."""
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
        descriptions = {server.name: server.description for server in self._fleet}
        if self._index and (tools, descriptions) == (self._index.tools, self._index.descriptions):
            return self._index
        index = await asyncio.to_thread(ToolIndex, tools, descriptions)
        if self._embedding:
            self._embedding.cancel()
        self._embedding = self._background.spawn(self._embed(index))
        return index

    async def _embed(self, index: ToolIndex) -> None:
        if await self._embedder.wait() and index.tools:
            texts = [f"{spaced(tool.server)}: {spaced(tool.original)}. {tool.description}" for tool in index.tools]
            index.vectors = await cached_vectors(texts, self._embedder, self._cache, self.on_progress)


def _searchable(tool: Tool) -> str:
    parameters = as_object(tool.schema.get("properties"))
    about = " ".join(f"{name} {as_object(part).get('description', '')}" for name, part in parameters.items())
    return f"{tool.original} {tool.original} {tool.description[:_TEXT_CHARACTERS]} {about[:_TEXT_CHARACTERS]}"
