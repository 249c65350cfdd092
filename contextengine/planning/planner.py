"""Pipelines, scripts and plans, as the engine offers them."""

from contextengine.calls.builtin import Builtin
from contextengine.calls.stack import CallStack
from contextengine.config.model import Config
from contextengine.core.events import Events
from contextengine.memory.memory import Memory
from contextengine.models.llm import LanguageModels
from contextengine.retrieval.documents.library import Library
from contextengine.routing.catalog import Catalog
from contextengine.routing.router import Router
from contextengine.store.database import Database


class Planner:
    def __init__(
        self,
        config: Config,
        database: Database,
        events: Events,
        stack: CallStack,
        catalog: Catalog,
        router: Router,
        memory: Memory,
        library: Library,
        models: LanguageModels,
    ) -> None:
        self._config = config

    def tools(self) -> list[Builtin]:
        return []

    async def close(self) -> None:
        """Ends the background work."""
