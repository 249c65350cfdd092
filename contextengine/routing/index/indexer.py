"""Keeps the index in step with the catalog, and makes a vector for each tool."""

import asyncio
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from contextengine.catalog.inventory import Inventory, View
from contextengine.core.background import Background, yielding_gil
from contextengine.core.errors import StoreUnreachable
from contextengine.core.payloads import digest
from contextengine.core.tools import BUILTIN_SERVER, Tool
from contextengine.models.embedder import Embedder
from contextengine.routing.index.tool_index import ToolIndex, ToolVectors
from contextengine.search.analyser import keywords, spaced
from contextengine.search.vectors import Progress, Vectors, embedding_batches, unit
from contextengine.store.catalog.vectors import VectorCache

_NAME_WEIGHT = 0.5
_WORDS_WEIGHT = 0.6
_WORDS_CHARACTERS = 200
_DESCRIPTION_CHARACTERS = 2000


class ToolTexts:
    """The texts that are embedded for each tool: its description, its name and its keywords."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._texts = [_texts(tool) for tool in yielding_gil(tools)]
        self._frequency = Counter(word for _, _, words in self._texts for word in words)
        # Descriptions first: with those alone, ranking is nearly at its best.
        self.descriptions = list(dict.fromkeys(description for description, _, _ in self._texts))
        self.details = list(dict.fromkeys([*(name for _, name, _ in self._texts), *self._frequency]))

    def tool_vectors(self, vectors: Mapping[str, Vectors]) -> ToolVectors | None:
        """From whichever of the texts have vectors so far."""
        if not vectors:
            return None
        nothing = np.zeros_like(next(iter(vectors.values())))
        embedded = [word for word in self._frequency if word in vectors]
        common = sum((vectors[word] for word in yielding_gil(embedded)), nothing) / max(len(embedded), 1)
        weighted = {
            word: unit(np.subtract(vectors[word], common)) * math.log1p(len(self._texts) / self._frequency[word])
            for word in yielding_gil(embedded)
        }
        rows = np.zeros((len(self._texts), len(nothing)), dtype=np.float32)
        for row, (description, name, words) in zip(rows, yielding_gil(self._texts), strict=True):
            if description in vectors:
                bag = unit(sum((weighted[word] for word in words if word in weighted), nothing))
                row[:] = unit(vectors[description] + _NAME_WEIGHT * vectors.get(name, nothing) + _WORDS_WEIGHT * bag)
        return _if_enough(rows)


def carried_over(old: ToolIndex, tools: Sequence[Tool]) -> ToolVectors | None:
    """The old index's vectors for the tools that are still there, to rank by until the new ones are made."""
    if old.tool_vectors is None:
        return None
    rows = np.zeros((len(tools), old.tool_vectors.vectors.shape[1]), dtype=np.float32)
    for row, tool in zip(rows, tools, strict=True):
        position = old.positions.get((tool.server, tool.original))
        if position is not None and old.tools[position].description == tool.description:
            row[:] = old.tool_vectors.vectors[position]
    return _if_enough(rows)


def _if_enough(rows: Vectors) -> ToolVectors | None:
    known = np.asarray(rows.any(axis=1))
    return ToolVectors(rows, known) if 0 < len(known) <= 2 * known.sum() else None


def _texts(tool: Tool) -> tuple[str, str, list[str]]:
    server, name, description = spaced(tool.server), spaced(tool.original), tool.description[:_DESCRIPTION_CHARACTERS]
    return f"{server}: {name}. {description}", name, keywords(f"{server} {name} {description[:_WORDS_CHARACTERS]}")


class Indexer:
    """Keeps one view's ToolIndex current."""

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
        """Waits for the vectors too."""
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
        tool_texts = await asyncio.to_thread(ToolTexts, index.tools)
        # What is stored is read while the model loads, so that ranking is hybrid the moment that it has.
        vectors = await self._stored(tool_texts.descriptions + tool_texts.details)
        index.tool_vectors = await asyncio.to_thread(tool_texts.tool_vectors, vectors)
        for texts in (tool_texts.descriptions, tool_texts.details):
            if any(text not in vectors for text in texts):
                async with self._cache.job():
                    vectors |= await self._stored([text for text in texts if text not in vectors])
                    if (missing := [text for text in texts if text not in vectors]) and await self._embedder.wait():
                        for batch in embedding_batches(missing, self.on_progress):
                            vectors |= await self._computed(batch)
                index.tool_vectors = await asyncio.to_thread(tool_texts.tool_vectors, vectors)

    async def _stored(self, texts: Sequence[str]) -> dict[str, Vectors]:
        by_key = await asyncio.to_thread(lambda: {self._key(text): text for text in texts})
        with suppress(StoreUnreachable):
            stored = await self._cache.get(list(by_key))
            return {by_key[key]: np.frombuffer(raw, dtype=np.float32) for key, raw in stored.items()}
        return {}

    async def _computed(self, texts: Sequence[str]) -> dict[str, Vectors]:
        fresh = dict(zip(texts, await self._embedder.embed_documents(texts), strict=True))
        with suppress(StoreUnreachable):
            await self._cache.put({self._key(text): vector.tobytes() for text, vector in fresh.items()})
        return fresh

    def _key(self, text: str) -> str:
        return digest([self._embedder.name, text])


def _successor(old: ToolIndex | None, tools: Sequence[Tool], descriptions: Mapping[str, str]) -> ToolIndex:
    index = ToolIndex(tools, descriptions)
    index.tool_vectors = carried_over(old, tools) if old else None
    return index
