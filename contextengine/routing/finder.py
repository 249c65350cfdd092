"""Finds a request's tools: by exact name first, then by the router model or the local ranking."""

import asyncio

from contextengine.catalog.inventory import View
from contextengine.core.context import CallContext
from contextengine.core.trace import span
from contextengine.models.embedder import Embedder
from contextengine.routing.index.tool_index import ToolIndex
from contextengine.routing.llm.chooser import Chooser
from contextengine.routing.rank.confidence import Confidence
from contextengine.routing.rank.ranking import NEAR_MISSES, Match, Ranking, rank
from contextengine.routing.usage.learning import Learner


class ToolFinder:
    def __init__(self, view: View, embedder: Embedder, chooser: Chooser, learner: Learner) -> None:
        self._view = view
        self._embedder = embedder
        self._chooser = chooser
        self._learner = learner

    async def find(
        self, query: str, limit: int, server: str | None, index: ToolIndex, context: CallContext
    ) -> tuple[Ranking, list[Match]]:
        """The tools to show, and the next best."""
        past_use = asyncio.ensure_future(
            self._learner.past_use(context.scope.workspace)
        )  # read while the query is embedded
        candidates: list[Match] = []

        async def local(text: str, most: int, within: str | None) -> Ranking:
            found = await rank(index, self._embedder, past_use, text, most, within)
            if (text, within) == (query, server):
                candidates[:] = found.matches
            return Ranking(found.matches[:most], found.method, found.confidence)

        try:
            with span("rank", offered=len(index.tools)):
                ranking = await self._chooser.rank(query, limit, server, index, local, context)
        finally:
            past_use.cancel()
        named = [t for t in self._view.inventory.named(query.strip(" `\"'\n")) if server in (None, t.server)]
        confidence: Confidence = "good" if named else ranking.confidence if ranking.matches else "none"
        # The caller chose the server, so it gets to see its tools.
        if confidence == "none" and server and ranking.matches:
            confidence = "weak"
        top = max((match.score for match in ranking.matches), default=0.0) + 1
        others = [match for match in ranking.matches if match.tool not in named and confidence != "none"]
        matches = [*(Match(tool, top, named=True) for tool in named), *others][:limit]
        chosen = {match.tool.name for match in matches}
        near_misses = [match for match in candidates if match.tool.name not in chosen][:NEAR_MISSES]
        return Ranking(matches, ranking.method, confidence, ranking.notice), near_misses
