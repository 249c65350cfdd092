"""Tools that answer at once: one for each content type, an error, and two with unusual schemas."""

import json

from mcp_types import CallToolResult

from .content import AUDIO, IMAGE, embedded, reply, text
from .registry import Call, Context, Registry

TOOLS = Registry()
STRING = {"type": "string"}


@TOOLS.tool()
async def test_simple_text(ctx: Context, call: Call) -> CallToolResult:
    """Returns a line of text."""
    return reply("One line of text.")


@TOOLS.tool()
async def test_image_content(ctx: Context, call: Call) -> CallToolResult:
    """Returns a one-pixel picture."""
    return CallToolResult(content=[IMAGE])


@TOOLS.tool()
async def test_audio_content(ctx: Context, call: Call) -> CallToolResult:
    """Returns a millisecond of silence."""
    return CallToolResult(content=[AUDIO])


@TOOLS.tool()
async def test_embedded_resource(ctx: Context, call: Call) -> CallToolResult:
    """Returns a resource inside its result."""
    return CallToolResult(content=[embedded("test://embedded-resource")])


@TOOLS.tool()
async def test_multiple_content_types(ctx: Context, call: Call) -> CallToolResult:
    """Returns text, a picture and a resource together."""
    return CallToolResult(content=[text("Three kinds at once."), IMAGE, embedded("test://mixed-content-resource")])


@TOOLS.tool()
async def test_error_handling(ctx: Context, call: Call) -> CallToolResult:
    """Always fails, as a result and not as a protocol error."""
    return reply("Failed, as it always does.", is_error=True)


@TOOLS.tool(
    schema={
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {"address": {"$anchor": "addressDef", "type": "object", "properties": {"city": STRING}}},
        "properties": {"address": {"$ref": "#/$defs/address"}, "urgent": {"type": "boolean"}}
        | dict.fromkeys(["phone", "email"], STRING),
        "allOf": [{"anyOf": [{"required": ["email"]}, {"required": ["phone"]}]}],
        "if": {"required": ["urgent"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    }
)
async def json_schema_2020_12_tool(ctx: Context, call: Call) -> CallToolResult:
    """Echoes its arguments. Its schema has the keywords that a careless relay drops."""
    return reply(json.dumps(call.arguments))


@TOOLS.tool(schema={"type": "object", "properties": {"region": STRING | {"x-mcp-header": "Region"}}})
async def test_header_argument(ctx: Context, call: Call) -> CallToolResult:
    """Echoes an argument that stateless HTTP must repeat in a header."""
    return reply(json.dumps(call.arguments))
