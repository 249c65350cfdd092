"""Which tools the second pass gets to choose from."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from itertools import chain, zip_longest

from contextengine.core.tools import Tool
from contextengine.routing.index.categories import Hierarchy
from contextengine.routing.llm.prompts import MAX_TOOLS
from contextengine.routing.rank.ranking import Ranking

LocalRanker = Callable[[str, int, str | None], Awaitable[Ranking]]
"""Takes a query, a limit, and a server to keep to."""

_FOUND_PER_QUERY = 10


async def shortlist(
    query: str, servers: Mapping[str, Hierarchy], searches: Sequence[str], local: LocalRanker
) -> list[Tool]:
    """What each search finds, and the chosen servers' tools. They take turns, so that none crowds out the rest."""
    found = [await _found(local, text, _FOUND_PER_QUERY, None) for text in searches]
    served = {name: _in_turns(server.categories.values()) for name, server in servers.items()}
    if len(_in_turns([*found, *served.values()])) > MAX_TOOLS:
        # Of a server that may not fit, its best matches come first, and then some of every category.
        for name, tools in served.items():
            best = [await _found(local, text, 3 * _FOUND_PER_QUERY, name) for text in searches or [query]]
            served[name] = _in_turns([[*_in_turns(best), *tools]])
    return _in_turns([*found, *served.values()])[:MAX_TOOLS]


async def _found(local: LocalRanker, query: str, limit: int, server: str | None) -> list[Tool]:
    return [match.tool for match in (await local(query, limit, server)).matches]


def _in_turns(lists: Iterable[Sequence[Tool]]) -> list[Tool]:
    """The first of each list, then the second of each, and so on, without repeats."""
    return list({tool.name: tool for tool in chain.from_iterable(zip_longest(*lists)) if tool}.values())
