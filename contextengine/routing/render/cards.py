"""A tool as the model sees it in a route's answer: from the full schema down to a one-line signature."""

from collections.abc import Callable
from itertools import islice
from typing import Any

from contextengine.core.blocks import Form
from contextengine.core.payloads import Json, as_object, compact
from contextengine.core.tools import Tool
from contextengine.packing.forms import clip, counted

Count = Callable[[str], int]

SHORTENED = "shortened"

_NOISE = frozenset({"title", "$schema"})
_PROSE = _NOISE | {"description", "examples", "example", "$comment"}
_NAMED_SCHEMAS = ("properties", "$defs", "definitions", "patternProperties")
_NESTED_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not")
_SIGNATURE_CHARACTERS = 160
_SHAPE_CHARACTERS = 400


def card_forms(tool: Tool, count: Callable[[str], int]) -> tuple[Form, ...]:
    description = tool.description.strip()
    full = _card(heading(tool), description, _without(tool.schema, _NOISE)) + _returns(tool)
    brief = _card(heading(tool, SHORTENED), clip(description, 300), bare_schema(tool.schema)) + _returns(tool)
    return counted({"full": full, "brief": brief, "signature": signature(tool)}, count)


def bare_schema(schema: Json) -> Json:
    """Without descriptions and examples."""
    return as_object(_without(schema, _PROSE))


def signature(tool: Tool) -> str:
    summary = clip(tool.description.strip(), 90)
    start = heading(tool, SHORTENED, parameters=f"({_parameters(tool)})")
    return f"{start} {summary}".rstrip()


def _card(title: str, description: str, schema: Json) -> str:
    takes_nothing = not schema.get("properties") and schema.keys() <= {"type", "properties", "required"}
    lines = (title, description, f"Arguments: {'none' if takes_nothing else compact(schema)}")
    return "\n".join(line for line in lines if line)


def _returns(tool: Tool) -> str:
    """The shape of the tool's structured result, so that a script can use it unseen."""
    schema = tool.output_schema or as_object(tool.definition.get("outputSchema"))
    definitions = as_object(schema.get("$defs") or schema.get("definitions"))

    def shape(part: Json, depth: int) -> str:
        part = as_object(definitions.get(str(part.get("$ref")).rpartition("/")[2], part))
        if depth and isinstance(options := part.get("anyOf"), list) and options:
            return shape(as_object(options[0]), depth - 1)
        if depth and (fields := as_object(part.get("properties"))):
            inner = {name: shape(as_object(field), depth - 1) for name, field in islice(fields.items(), 20)}
            named = (f"{name}: {kind}" if kind else name for name, kind in inner.items())
            return "{" + ", ".join([*named, *["…"] * (len(fields) > len(inner))]) + "}"
        if part.get("type") == "array":
            return f"[{shape(as_object(part.get('items')), depth - 1) if depth else ''}]"
        return kind if isinstance(kind := part.get("type"), str) and kind != "string" else ""

    shapes = (shape(schema, depth) for depth in range(4, 0, -1)) if schema.get("properties") else ()
    return next((f"\nReturns: {text}" for text in shapes if len(text) <= _SHAPE_CHARACTERS), "")


def heading(tool: Tool, *marks: str, parameters: str = "") -> str:
    """The tool's name, marked with how it is to be called."""
    if tool.pinned:
        marks = ("call it directly", *marks)
    elif tool.read_only:
        marks = ("read-only", *marks)
    return f"{tool.name}{parameters} [{', '.join(marks)}]" if marks else tool.name + parameters


def _parameters(tool: Tool) -> str:
    required = set(tool.required)
    properties = as_object(tool.schema.get("properties"))
    shown: list[str] = []
    for name in sorted(properties, key=lambda name: name not in required):
        kind = as_object(properties[name]).get("type")
        parameter = f"{name}{'' if name in required else '?'}" + (f": {kind}" if isinstance(kind, str) else "")
        if sum(map(len, shown)) + len(parameter) > _SIGNATURE_CHARACTERS:
            return ", ".join([*shown, "…"])
        shown.append(parameter)
    return ", ".join(shown)


def _without(schema: Any, keywords: frozenset[str]) -> Any:
    """The schema without these keywords. It follows the schema's structure, so a property named `title` stays."""
    if isinstance(schema, list):
        return [_without(part, keywords) for part in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for key, value in schema.items():
        if key in _NAMED_SCHEMAS and isinstance(value, dict):
            kept[key] = {name: _without(part, keywords) for name, part in value.items()}
        elif key not in keywords:
            kept[key] = _without(value, keywords) if key in _NESTED_SCHEMAS else value
    return kept
