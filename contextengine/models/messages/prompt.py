"""A whole request, before it takes any provider's shape, and what it costs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from contextengine.core.payloads import Json, as_object, compact
from contextengine.models.messages.parts import FOREIGN, LOAD, MEDIA, NATIVE

Count = Callable[[str], int]

# No provider says what it wraps a part in. These cover the JSON that carries one, which is more.
PART_TOKENS = 12
LOAD_TOKENS = 110  # the call and result, or the heading, that bring appended tools
_MEDIA_TOKENS = 1600  # an image at the size that providers scale down to
_BASE64_A_TOKEN = 40  # a PDF is charged by the page, and only its size tells how many it has
_ENCRYPTED_A_TOKEN = 4


@dataclass(frozen=True)
class Prompt:
    instructions: Sequence[str]
    """The system prompt, and the history's system messages."""
    tools: list[Json]
    """Those that open the prompt, each with `name`, `description` and `input_schema`. Later ones are LOAD parts."""
    messages: list[Json]
    """The first is the user's. One that is marked `settled` ends what an earlier request has sent."""
    caller: Json | None = None
    """The tool through which a model calls one that it has only a card of."""

    @property
    def system(self) -> str:
        return "\n\n".join(self.instructions)

    def tokens(self, count: Count) -> int:
        system = count(self.system) + PART_TOKENS if self.system else 0
        messages = sum(parts_tokens(message["content"], count) for message in self.messages)
        return system + sum(tool_tokens(tool, count) for tool in (*self.tools, self.caller) if tool) + messages


def tool_tokens(tool: Json, count: Count) -> int:
    # With spaces, as providers lay a schema out for the model.
    return count(compact(tool).replace('":', '": ').replace(',"', ', "')) + PART_TOKENS


def parts_tokens(parts: Iterable[Json], count: Count) -> int:
    return sum(_part_tokens(part, count) + PART_TOKENS for part in parts)


def _part_tokens(part: Json, count: Count) -> int:
    kind = part["type"]
    if NATIVE in part:
        bare = {key: value for key, value in part.items() if key != NATIVE}
        fields = [
            own[key]
            for api, own in part[NATIVE].items()
            if api != "langchain"
            for key in ("fields", "message")
            if own.get(key)
        ]
        return _part_tokens(bare, count) + sum(_json_tokens(some, count) for some in fields)
    if kind == "text":
        return count(part["text"])
    if kind == "tool_result":
        return count(part["tool_use_id"]) + parts_tokens(part["content"], count)
    if kind == LOAD:
        return LOAD_TOKENS + sum(tool_tokens(tool, count) + 2 * count(tool["name"]) for tool in part["tools"])
    source = as_object(part.get("source"))
    if kind in MEDIA and source.get("type") not in ("text", "content"):
        return _media_tokens(str(source.get("data")), is_image=kind == "image")
    return _json_tokens(part["part"], count) if kind == FOREIGN else count(compact(part))


def _json_tokens(value: Json, count: Count) -> int:
    """Encoded media and encrypted text do not reach the model as the letters that carry them."""
    unread = 0

    def readable(item: Any, key: str, holder: Json) -> Any:
        nonlocal unread
        if isinstance(item, dict):
            return {name: readable(inner, name, item) for name, inner in item.items()}
        if isinstance(item, list):
            return [readable(inner, key, holder) for inner in item]
        if not isinstance(item, str):
            return item
        kind = str(holder.get("type"))
        if key.startswith("encrypted_") or kind == "redacted_thinking":
            unread += len(item) // _ENCRYPTED_A_TOKEN
        elif item.startswith("data:") and ";base64," in item[:100]:
            unread += _media_tokens(item, is_image=item.startswith("data:image"))
        elif (key == "data" and (kind == "base64" or "format" in holder)) or (key == "result" and "image" in kind):
            unread += _media_tokens(item, is_image="pdf" not in str(holder.get("media_type")))
        elif not key.endswith("signature"):
            return item
        return ""

    return count(compact(readable(value, "", {}))) + unread


def _media_tokens(data: str, *, is_image: bool) -> int:
    return max(_MEDIA_TOKENS, 0 if is_image else len(data) // _BASE64_A_TOKEN)
