"""Tools that change a list and announce it.

The change is real, because a proxy may stay silent about a list that turns out to be the same.
"""

import mcp_types as types
from mcp.server.subscriptions import InMemorySubscriptionBus, PromptsListChanged, ToolsListChanged

from .content import reply, text
from .prompts import PROMPTS, messages
from .registry import Call, Context, Registry, stateless

TOOLS = Registry()
BUS = InMemorySubscriptionBus()


async def occasional_tool(ctx: Context, call: Call) -> types.CallToolResult:
    """Listed after every other call of test_trigger_tool_change."""
    return reply("Here for now.")


async def occasional_prompt(ctx: Context, params: types.GetPromptRequestParams) -> types.GetPromptResult:
    """Listed after every other call of test_trigger_prompt_change."""
    return messages(text("Here for now."))


@TOOLS.tool()
async def test_trigger_tool_change(ctx: Context, call: Call) -> types.CallToolResult:
    """Adds a tool to the list, or takes it away again."""
    if TOOLS.pop(occasional_tool.__name__, None) is None:
        TOOLS.tool()(occasional_tool)
    await BUS.publish(ToolsListChanged())
    if not stateless(ctx):
        await ctx.session.send_tool_list_changed()
    return reply("The tools changed.")


@TOOLS.tool()
async def test_trigger_prompt_change(ctx: Context, call: Call) -> types.CallToolResult:
    """Adds a prompt to the list, or takes it away again."""
    if PROMPTS.pop(occasional_prompt.__name__, None) is None:
        PROMPTS.prompt()(occasional_prompt)
    await BUS.publish(PromptsListChanged())
    if not stateless(ctx):
        await ctx.session.send_prompt_list_changed()
    return reply("The prompts changed.")
