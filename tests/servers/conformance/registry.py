"""Turns functions into tools and prompts: the name is the function's, the description its docstring."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

Context = ServerRequestContext[Any]
Call = types.CallToolRequestParams
Handler = Callable[[Context, Any], Awaitable[Any]]


class Entry(NamedTuple):
    definition: Any
    handler: Handler
    required: tuple[str, ...]


class Registry(dict[str, Entry]):
    def tool(self, *required: str, schema: dict[str, Any] | None = None) -> Callable[[Handler], Handler]:
        """Registers a tool that takes the named string arguments, or what `schema` describes."""
        strings = {"type": "object", "properties": {name: {"type": "string"} for name in required}}
        if required:
            strings["required"] = list(required)
        return self._register(types.Tool, required, input_schema=schema or strings)

    def prompt(self, *required: str) -> Callable[[Handler], Handler]:
        arguments = [types.PromptArgument(name=name, required=True) for name in required]
        return self._register(types.Prompt, required, arguments=arguments)

    def _register(self, kind: type, required: tuple[str, ...], **fields: Any) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            definition = kind(name=handler.__name__, description=handler.__doc__, **fields)
            self[handler.__name__] = Entry(definition, handler, required)
            return handler

        return register


def lookup(registry: Registry, params: Call | types.GetPromptRequestParams) -> Handler:
    entry = registry.get(params.name)
    if entry is None:
        raise MCPError(types.INVALID_PARAMS, f"Nothing is named {params.name!r}")
    if missing := [name for name in entry.required if name not in (params.arguments or {})]:
        raise MCPError(types.INVALID_PARAMS, f"{params.name} needs: {', '.join(missing)}")
    return entry.handler


def stateless(ctx: Context) -> bool:
    return ctx.protocol_version in MODERN_PROTOCOL_VERSIONS


def declared(ctx: Context, capability: str) -> bool:
    return getattr(ctx.session.client_capabilities, capability, None) is not None
