"""`ce_route`, and the two doors to the tools that it finds."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field, WithJsonSchema, model_validator

from contextengine.calls.builtin import Arguments, Builtin
from contextengine.catalog.dispatcher import Catalog
from contextengine.core.context import CallContext
from contextengine.core.payloads import Json, well_formed
from contextengine.core.tools import text_result
from contextengine.packing.forms import clip
from contextengine.routing.router import DEFAULT_LIMIT, Route, Router

DOORS = ("ce_route", "ce_read", "ce_call")
ROUTE_AMONG_LISTED = "Find the tools for a task by what they do."
"""Describes `ce_route` to a client that has every server's tools in its list."""


class RouteArguments(Arguments):
    query: str = Field("", max_length=100_000, description="The task in plain words, or a tool's name")
    limit: int = Field(DEFAULT_LIMIT, ge=1, le=1000)
    server: str | None = Field(None, description="Only this server; with no query, lists its tools")
    keep: bool = Field(False, description="Keep earlier routed tools listed")


class DoorArguments(Arguments):
    name: str
    # Some clients would send an object with no declared properties empty, unless it is open in so many words.
    arguments: Annotated[Any, WithJsonSchema({"type": "object", "additionalProperties": True})] = None

    @model_validator(mode="before")
    @classmethod
    def _is_not_flattened(cls, given: Json) -> Json:
        """The usual advice for an unknown key, to remove it, would have the tool run without it."""
        if "name" in given and (strays := given.keys() - cls.model_fields.keys()):
            named = clip(well_formed(", ".join(sorted(strays))), 200)
            raise ValueError(f'only "name" and "arguments" go here, not {named}. Put the tool\'s own in "arguments"')
        return given


def routing_tools(router: Router, catalog: Catalog) -> list[Builtin]:
    async def route(given: RouteArguments, context: CallContext) -> Json:
        return route_result(
            await router.route(given.query, context, limit=given.limit, server=given.server, keep=given.keep)
        )

    async def read(given: DoorArguments, context: CallContext) -> Json:
        return await catalog.call(given.name, given.arguments, replace(context, indirect=True, read_only=True))

    async def call(given: DoorArguments, context: CallContext) -> Json:
        return await catalog.call(given.name, given.arguments, replace(context, indirect=True))

    return [
        Builtin(
            "ce_route",
            "Find the tools for a task, with how to call them. Most tools are hidden until found here, so ask before "
            "deciding that something cannot be done. Behind it:",
            RouteArguments,
            route,
            "reads",
            listed=True,
        ),
        Builtin("ce_read", "Call a read-only tool found by ce_route.", DoorArguments, read, "reads", listed=True),
        Builtin("ce_call", "Call any tool found by ce_route.", DoorArguments, call, "destroys", listed=True),
    ]


def route_result(route: Route) -> Json:
    tools = [
        {"name": m.tool.name, "server": m.tool.server, "tool": m.tool.original, "score": round(m.score, 4)}
        for m in route.matches
    ]
    return text_result(route.text, tools=tools, ranking=route.ranking, intent=route.intents)
