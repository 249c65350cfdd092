"""The `ce_route` tool: its arguments and its result."""

from pydantic import Field

from contextengine.calls.builtin import Arguments, Builtin
from contextengine.core.context import CallContext
from contextengine.core.payloads import Json
from contextengine.core.tools import text_result
from contextengine.routing.router import DEFAULT_LIMIT, Route, Router

META_TOOLS = ("ce_route", "ce_read", "ce_call")
ROUTE_AMONG_LISTED = "Find the tools for a task by what they do."
"""Describes `ce_route` to a client that has every server's tools in its list."""


class RouteArguments(Arguments):
    query: str = Field("", max_length=100_000, description="The task in plain words, or a tool's name")
    limit: int = Field(DEFAULT_LIMIT, ge=1, le=1000)
    server: str | None = Field(None, description="Only this server; with no query, lists its tools")
    keep: bool = Field(False, description="Keep earlier routed tools listed")


def route_tool(router: Router) -> Builtin:
    async def route(given: RouteArguments, context: CallContext) -> Json:
        return route_result(
            await router.route(given.query, context, limit=given.limit, server=given.server, keep=given.keep)
        )

    description = (
        "Find the tools for a task, with how to call them. Most tools are hidden until found here, so ask before "
        "deciding that something cannot be done. Behind it:"
    )
    return Builtin("ce_route", description, RouteArguments, route, "reads", listed=True)


def route_result(route: Route) -> Json:
    tools = [
        {"name": m.tool.name, "server": m.tool.server, "tool": m.tool.original, "score": round(m.score, 4)}
        for m in route.matches
    ]
    more = [{"name": tool.name, "server": tool.server, "tool": tool.original} for tool in route.more]
    return text_result(route.text, tools=tools, more=more, ranking=route.ranking, intent=route.intents)
