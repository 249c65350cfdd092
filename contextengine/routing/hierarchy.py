"""Each server as a summary and categories of tools."""

import asyncio
from dataclasses import dataclass

from contextengine.config.settings import Settings
from contextengine.core.tools import Tool
from contextengine.models.llm import LanguageModels
from contextengine.packing.forms import clip
from contextengine.routing.categories import categories
from contextengine.routing.index import ToolIndex
from contextengine.store.database import Database

SUMMARY_CHARACTERS = 200


@dataclass(frozen=True)
class Hierarchy:
    summary: str
    categories: dict[str, tuple[Tool, ...]]


class Hierarchies:
    def __init__(self, settings: Settings, models: LanguageModels, database: Database) -> None:
        self._models = models
        self._index: ToolIndex | None = None
        self._current: dict[str, Hierarchy] = {}

    def of(self, index: ToolIndex) -> dict[str, Hierarchy]:
        """By server name. Never waits for a model."""
        if index is not self._index:
            self._index, self._current = index, _derived(index)
        return self._current

    async def prepare(self, index: ToolIndex) -> None:
        """Has the model describe the servers that it has not seen. Not for a request's path."""
        self._models.start()
        if index is not self._index:
            self._index, self._current = index, await asyncio.to_thread(_derived, index)


def _derived(index: ToolIndex) -> dict[str, Hierarchy]:
    servers: dict[str, list[Tool]] = {}
    for tool in index.tools:
        servers.setdefault(tool.server, []).append(tool)
    return {
        name: Hierarchy(_summary(index.descriptions.get(name, ""), tools), categories(tools))
        for name, tools in servers.items()
    }


def _summary(description: str, tools: list[Tool]) -> str:
    own = description.strip() or (tools[0].description.strip() if len(tools) == 1 else "")
    return clip(own or ", ".join(tool.original for tool in tools), SUMMARY_CHARACTERS)
