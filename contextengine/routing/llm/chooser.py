"""Has the router model choose the tools: first the servers, then among their tools."""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

from contextengine.config.settings import Settings
from contextengine.core.context import CallContext
from contextengine.core.errors import ModelError, SpendCapReached
from contextengine.core.tools import Tool
from contextengine.core.trace import span
from contextengine.models.llm import LanguageModels
from contextengine.routing.index.categories import Hierarchy
from contextengine.routing.index.tool_index import ToolIndex
from contextengine.routing.llm import prompts
from contextengine.routing.llm.hierarchy import Hierarchies
from contextengine.routing.llm.prompts import MAX_TOOLS
from contextengine.routing.llm.questions import Asker, Choice, RouterQuestions
from contextengine.routing.rank.ranking import Match, Ranking

LocalRanker = Callable[[str, int, str | None], Awaitable[Ranking]]
"""Takes a query, a limit, and a server to keep to."""

log = logging.getLogger(__name__)

_FOUND_PER_QUERY = 10
_BUILTIN_NAME = re.compile(r"ce[_.]\w+")  # the listed ones are in no index
_LIKELY_TOOLS = 20


async def shortlist(
    query: str, servers: Mapping[str, Hierarchy], searches: Sequence[str], local: LocalRanker
) -> list[Tool]:
    """The candidates for the model: what each search finds and the chosen servers' tools, interleaved for fairness."""
    found = [await _found(local, text, _FOUND_PER_QUERY, None) for text in searches]
    served = {name: _interleaved(server.categories.values()) for name, server in servers.items()}
    if len(_interleaved([*found, *served.values()])) > MAX_TOOLS:
        # Of a server that may not fit, its best matches come first, and then some of every category.
        for name, tools in served.items():
            best = [await _found(local, text, 3 * _FOUND_PER_QUERY, name) for text in searches or [query]]
            served[name] = _interleaved([[*_interleaved(best), *tools]])
    return _interleaved([*found, *served.values()])[:MAX_TOOLS]


async def _found(local: LocalRanker, query: str, limit: int, server: str | None) -> list[Tool]:
    return [match.tool for match in (await local(query, limit, server)).matches]


def _interleaved(lists: Iterable[Sequence[Tool]]) -> list[Tool]:
    """The first of each list, then the second of each, and so on, without repeats."""
    return list({tool.name: tool for tool in chain.from_iterable(zip_longest(*lists)) if tool}.values())


class Chooser:
    """Ranks with the router model where there is one, and otherwise or on any failure with the local ranking."""

    def __init__(self, settings: Settings, models: LanguageModels, hierarchies: Hierarchies) -> None:
        self._settings = settings
        self._models = models
        self._hierarchies = hierarchies
        self._questions = RouterQuestions(settings, models)
        self._roster: tuple[Mapping[str, Hierarchy], prompts.PromptList] | None = None
        self._last_reason = ""

    async def rank(
        self, query: str, limit: int, server: str | None, index: ToolIndex, local: LocalRanker, context: CallContext
    ) -> Ranking:
        """The method is `llm` only if the model chose. No matches then means that it found that nothing fits."""
        model = self._models.router_model
        if model and _needs_choosing(query, index, server):
            with span("choose", router=self._settings.router, model=model) as step:
                try:
                    await self._models.client_for(model)  # loading its package is not the model's time
                    servers = await self._hierarchies.current(index)
                    asker = Asker(model, context.scope, time.monotonic() + self._settings.router_timeout)
                    tools = await self._choose(asker, query, limit, server, servers, local)
                    self._last_reason = ""
                    return Ranking([Match(tool, 1 - place / len(tools)) for place, tool in enumerate(tools)], "llm")
                except ModelError as error:
                    step.error = step.attributes["fallback"] = reason = str(error)
                    if reason != self._last_reason:
                        self._last_reason = reason
                        log.error("Fell back to the local ranking. %s", reason)
                    if isinstance(error, SpendCapReached):
                        return replace(await local(query, limit, server), notice=f"Ranked without the model. {error}")
        return await local(query, limit, server)

    async def _choose(
        self,
        asker: Asker,
        query: str,
        limit: int,
        server: str | None,
        servers: Mapping[str, Hierarchy],
        local: LocalRanker,
    ) -> list[Tool]:
        hybrid = self._settings.router == "hybrid" and server is None
        plan = Choice([server]) if server else await self._choose_servers(asker, query, servers, local, hybrid)
        searches = [query, *plan.steps] if hybrid else []
        found = await shortlist(query, {name: servers[name] for name in plan.names}, searches, local)
        if not found:
            return []
        listing = await asyncio.to_thread(prompts.candidates, found, servers)
        question = await asyncio.to_thread(prompts.request, query, listing, steps=plan.steps, limit=limit)
        offered = {tool.name: tool for tool in found if tool.name in listing.names}
        choice = await self._questions.tools(asker, question, list(offered.values()))
        return [offered[name] for name in choice.names[:limit]]

    async def _choose_servers(
        self, asker: Asker, query: str, servers: Mapping[str, Hierarchy], local: LocalRanker, hybrid: bool
    ) -> Choice:
        if self._roster is None or self._roster[0] is not servers:
            self._roster = servers, await asyncio.to_thread(prompts.roster, servers)
        roster, extra = self._roster[1], []
        if roster.truncated and (matches := (await local(query, _LIKELY_TOOLS, None)).matches):
            likely = sorted({match.tool.server for match in matches})
            extra.append(prompts.likely_servers({name: servers[name] for name in likely}))
        question = await asyncio.to_thread(prompts.request, query, *extra)
        offered = [name for listing in (roster, *extra) for name in listing.names]
        return await self._questions.servers(asker, roster.text, question, offered, steps=hybrid)


def _needs_choosing(query: str, index: ToolIndex, server: str | None) -> bool:
    """Not when there is nothing to choose from or by, or when the query is a tool's name."""
    name = query.strip(" `\"'\n")
    tools = [tool for tool in index.tools if server in (None, tool.server)]
    if not (name.strip() and tools) or _BUILTIN_NAME.fullmatch(name):
        return False
    if any(server in (None, index.tools[at].server) for at in index.spelling.looked_up(name)):
        return False
    return not any(name in (tool.name, tool.original) or name in tool.aliases for tool in tools)
