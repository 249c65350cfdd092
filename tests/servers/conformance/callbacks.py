"""Tools that talk to the client during the call. Only the handshake era lets them ask it anything."""

from typing import Any, get_args

import anyio
import mcp_types as types
from mcp_types import CallToolResult

from .content import reply, text
from .registry import Call, Context, Registry, declared, stateless

TOOLS = Registry()
PAUSE = 0.02  # so that each notification travels apart from the result
LEVELS = get_args(types.LoggingLevel)
# The handshake era's level. One serves the whole process, which on stdio is one connection.
threshold = "debug"


async def set_level(ctx: Context, params: types.SetLevelRequestParams) -> types.EmptyResult:
    global threshold
    threshold = params.level
    return types.EmptyResult()


async def log(ctx: Context, message: str) -> None:
    if stateless(ctx) or LEVELS.index(threshold) <= LEVELS.index("info"):
        await ctx.session.send_log_message("info", message, related_request_id=ctx.request_id)


async def elicit(ctx: Context, message: str, fields: dict[str, Any]) -> CallToolResult:
    if not declared(ctx, "elicitation"):
        return reply("The client did not declare elicitation.", is_error=True)
    answer = await ctx.session.elicit_form(message, {"type": "object", "properties": fields}, ctx.request_id)
    return reply(answer.model_dump_json(exclude_none=True))


@TOOLS.tool()
async def test_tool_with_logging(ctx: Context, call: Call) -> CallToolResult:
    """Logs three messages at level info."""
    for message in ("Beginning", "Halfway", "Ending"):
        await log(ctx, message)
        await anyio.sleep(PAUSE)
    return reply("Logged.")


@TOOLS.tool()
async def test_logging_tool(ctx: Context, call: Call) -> CallToolResult:
    """Logs one message, which a stateless client sees only if its request names a log level."""
    await log(ctx, "Seen only on request")
    return reply("Logged.")


@TOOLS.tool()
async def test_tool_with_progress(ctx: Context, call: Call) -> CallToolResult:
    """Reports its progress three times."""
    for done in (0, 50, 100):
        await ctx.session.report_progress(done, 100)
        await anyio.sleep(PAUSE)
    return reply("Finished.")


@TOOLS.tool("prompt")
async def test_sampling(ctx: Context, call: Call) -> CallToolResult:
    """Has the client's model answer a prompt."""
    if not declared(ctx, "sampling"):
        return reply("The client did not declare sampling.", is_error=True)
    message = types.SamplingMessage(role="user", content=text(call.arguments["prompt"]))
    answer = await ctx.session.create_message([message], max_tokens=100, related_request_id=ctx.request_id)
    return CallToolResult(content=[answer.content])


@TOOLS.tool("message")
async def test_elicitation(ctx: Context, call: Call) -> CallToolResult:
    """Asks the user for a name and an address."""
    return await elicit(ctx, call.arguments["message"], {"username": {"type": "string"}, "email": {"type": "string"}})


@TOOLS.tool()
async def test_elicitation_sep1034_defaults(ctx: Context, call: Call) -> CallToolResult:
    """Shows a form with a default for each primitive type."""
    fields = {
        "name": {"type": "string", "default": "John Doe"},
        "age": {"type": "integer", "default": 30},
        "score": {"type": "number", "default": 95.5},
        "status": {"type": "string", "enum": ["active", "inactive"], "default": "active"},
        "verified": {"type": "boolean", "default": True},
    }
    return await elicit(ctx, "Keep these values or change them.", fields)


@TOOLS.tool()
async def test_elicitation_sep1330_enums(ctx: Context, call: Call) -> CallToolResult:
    """Shows a form with each way of offering a choice."""
    plain = {"type": "string", "enum": ["option1", "option2"]}
    titled = [{"const": "value1", "title": "Tea"}, {"const": "value2", "title": "Coffee"}]
    fields = {
        "untitledSingle": plain,
        "titledSingle": {"type": "string", "oneOf": titled},
        "legacyEnum": {"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["Small", "Large"]},
        "untitledMulti": {"type": "array", "items": plain},
        "titledMulti": {"type": "array", "items": {"anyOf": titled}},
    }
    return await elicit(ctx, "Make your choices.", fields)
