"""Each server as a summary and categories of tools."""

from dataclasses import dataclass

from contextengine.config.settings import Settings
from contextengine.core.tools import Tool
from contextengine.models.llm import LanguageModels
from contextengine.routing.index import ToolIndex
from contextengine.store.database import Database


@dataclass(frozen=True)
class Hierarchy:
    summary: str
    categories: dict[str, tuple[Tool, ...]]


class Hierarchies:
    def __init__(self, settings: Settings, models: LanguageModels, database: Database) -> None:
        self._settings = settings

    def of(self, index: ToolIndex) -> dict[str, Hierarchy]:
        """By server name. Never waits for a model."""
        servers = dict.fromkeys(tool.server for tool in index.tools)
        return {
            name: Hierarchy(
                index.descriptions.get(name, ""), {"tools": tuple(t for t in index.tools if t.server == name)}
            )
            for name in servers
        }

    async def prepare(self, index: ToolIndex) -> None:
        """Has the model describe the servers that it has not seen. Not for a request's path."""
