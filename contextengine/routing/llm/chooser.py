"""Has the router model choose the tools."""

from collections.abc import Awaitable, Callable

from contextengine.config.settings import Settings
from contextengine.core.context import CallContext
from contextengine.models.llm import LanguageModels
from contextengine.routing.hierarchy import Hierarchies
from contextengine.routing.index import ToolIndex
from contextengine.routing.ranking import Ranking

LocalRanker = Callable[[str, int, str | None], Awaitable[Ranking]]
"""Takes a query, a limit, and a server to keep to."""


class Chooser:
    def __init__(self, settings: Settings, models: LanguageModels, hierarchies: Hierarchies) -> None:
        self._settings = settings

    async def rank(
        self, query: str, limit: int, server: str | None, index: ToolIndex, local: LocalRanker, context: CallContext
    ) -> Ranking:
        return await local(query, limit, server)
