"""A whole request, before it takes any provider's shape, and what it costs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from contextengine.core.payloads import Json, as_object, compact
from contextengine.models.messages.parts import FOREIGN, MEDIA, foreign_part

Count = Callable[[str], int]

# No provider says what it wraps a part in. These cover the JSON that carries one, which is more.
PART_TOKENS = 12
_MEDIA_TOKENS = 1600  # an image at the size that providers scale down to
_BASE64_A_TOKEN = 40  # a PDF is charged by the page, and only its size tells how many it has
_CHOICES = ("oneOf", "anyOf", "allOf")
_NOT_AT_THE_TOP = (*_CHOICES, "enum", "not", "$schema")


@dataclass(frozen=True)
class Prompt:
    system: str
    tools: list[Json]
    """Each with `name`, `description` and `input_schema`."""
    messages: list[Json]
    """The first and the last are the user's."""
    settled: int
    """How many of the messages the next turn will repeat."""

    def tokens(self, count: Count) -> int:
        system = count(self.system) + PART_TOKENS if self.system else 0
        messages = sum(parts_tokens(message["content"], count) for message in self.messages)
        return system + sum(tool_tokens(tool, count) for tool in self.tools) + messages


def tool_tokens(tool: Json, count: Count) -> int:
    # With spaces, as providers lay a schema out for the model.
    return count(compact(tool).replace('":', '": ').replace(',"', ', "')) + PART_TOKENS


def parts_tokens(parts: Iterable[Json], count: Count) -> int:
    return sum(_part_tokens(part, count) + PART_TOKENS for part in parts)


def _part_tokens(part: Json, count: Count) -> int:
    kind = part["type"]
    if kind == "text":
        return count(part["text"])
    if kind == "tool_result":
        return count(part["tool_use_id"]) + parts_tokens(part["content"], count)
    source = as_object(part.get("source"))
    if kind in MEDIA and source.get("type") not in ("text", "content"):
        return max(_MEDIA_TOKENS, len(str(source.get("data"))) // _BASE64_A_TOKEN if kind == "document" else 0)
    if kind == FOREIGN:
        held = {key: value for key, value in part["part"].items() if key not in ("signature", "input_audio")}
        return count(compact(foreign_part(part["api"], held))) + _MEDIA_TOKENS * ("input_audio" in part["part"])
    return count(compact(part))


def api_schema(schema: Json) -> Json:
    """Providers want a plain object at the top, and OpenAI wants `items` on every array. The server still validates."""
    properties = dict(as_object(schema.get("properties")))
    for choices in (schema[key] for key in _CHOICES if isinstance(schema.get(key), list)):
        for choice in choices:
            properties = {**as_object(as_object(choice).get("properties")), **properties}
    kept = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_TOP}
    return as_object(_with_items({**kept, "type": "object", "properties": properties}))


def _with_items(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_with_items(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    kind = schema.get("type")
    is_array = kind == "array" or (isinstance(kind, list) and "array" in kind)
    inner = {key: value if key in ("default", "const") else _with_items(value) for key, value in schema.items()}
    return {**inner, "items": {}} if is_array and "items" not in schema else inner
