"""Adds the tool's schema to an error that its arguments caused, so that the next try can be right."""

import asyncio
import re

from contextengine.core.context import CallContext
from contextengine.core.errors import RpcError
from contextengine.core.payloads import Json, compact
from contextengine.core.protocol import INVALID_PARAMS
from contextengine.core.tools import Tool, Wrapper, error_result, result_text

_BLAMES_ARGUMENTS = re.compile(
    r"-32602|validation error|invalid (?:argument|param|input)|missing (?:\d+ )?required|unexpected keyword", re.I
)


class SchemaOnError(Wrapper):
    async def call(self, tool: Tool, arguments: Json, context: CallContext) -> Json:
        try:
            result = await self.inner.call(tool, arguments, context)
        except RpcError as error:
            if error.code != INVALID_PARAMS or "requestState" in context.extra:
                raise
            # As a result, because many clients never show a protocol error to the model.
            details = "" if error.data in (None, "") else f" {compact(error.data)}"
            return _with_schema(error_result(error.message + details), tool)
        if result.get("isError") is True and (
            _BLAMES_ARGUMENTS.search(result_text(result)[:300])
            or await asyncio.to_thread(_violates, arguments, tool.schema)
        ):
            return _with_schema(result, tool)
        return result


def without_schema(text: str, tool: Tool) -> str:
    """An error result's text, less the hint."""
    return text.partition(_intro(tool))[0]


def _intro(tool: Tool) -> str:
    return f"The arguments of {tool.name} must match this schema: "


def _with_schema(result: Json, tool: Tool) -> Json:
    hint = {"type": "text", "text": _intro(tool) + compact(tool.schema)}
    content = result.get("content")
    return {**result, "content": [*content, hint] if isinstance(content, list) else [hint]}


def _violates(arguments: Json, schema: Json) -> bool:
    import jsonschema
    import referencing

    # The schema is a stranger's: its patterns are not run, and an empty registry fetches none of its references.
    if "patternProperties" in compact(schema):
        return False
    unchecked = {"pattern": lambda *_: None}
    checker = jsonschema.validators.extend(jsonschema.Draft202012Validator, unchecked)  # type: ignore[no-untyped-call]
    try:
        return not checker(schema, registry=referencing.Registry()).is_valid(arguments)
    except Exception:  # noqa: BLE001 - a broken schema can fail in any way, and says nothing about the arguments
        return False
