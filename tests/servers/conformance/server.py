"""Wires the fixture's parts into one low-level server."""

from typing import Any

import mcp_types as types
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from mcp.server.subscriptions import ListenHandler

from . import callbacks, changes, input_required, prompts, resources, tools
from .registry import Context, Registry, lookup

NAME = "conformance-fixture"
TOOLS = [tools.TOOLS, callbacks.TOOLS, input_required.TOOLS, changes.TOOLS]


def all_tools() -> Registry:
    return Registry({name: entry for group in TOOLS for name, entry in group.items()})


def input_schema(name: str) -> dict[str, Any] | None:
    entry = all_tools().get(name)
    return entry.definition.input_schema if entry else None


async def list_tools(ctx: Context, params: object) -> types.ListToolsResult:
    return types.ListToolsResult(tools=[entry.definition for entry in all_tools().values()])


async def call_tool(ctx: Context, params: types.CallToolRequestParams) -> Any:
    return await lookup(all_tools(), params)(ctx, params)


class Fixture(Server):
    def __init__(self) -> None:
        super().__init__(
            NAME,
            version="1.0.0",
            get_tool_input_schema=input_schema,
            on_list_tools=list_tools,
            on_call_tool=call_tool,
            on_list_resources=resources.list_resources,
            on_list_resource_templates=resources.list_templates,
            on_read_resource=resources.read,
            on_subscribe_resource=resources.acknowledge,
            on_unsubscribe_resource=resources.acknowledge,
            on_list_prompts=prompts.list_prompts,
            on_get_prompt=prompts.get,
            on_completion=prompts.complete,
            on_set_logging_level=callbacks.set_level,
            on_subscriptions_listen=ListenHandler(changes.BUS),
        )
        # Seals every requestState on the way out and refuses one that comes back altered.
        self.middleware.append(RequestStateBoundary(RequestStateSecurity.ephemeral(), default_audience=NAME))

    def create_initialization_options(self, *args: Any, **kwargs: Any) -> InitializationOptions:
        # The HTTP transport calls this itself, and by default would advertise listChanged as false.
        return super().create_initialization_options(NotificationOptions(prompts_changed=True, tools_changed=True))
