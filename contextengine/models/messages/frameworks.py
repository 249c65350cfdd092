"""Takes the messages out of the objects of pydantic-ai and the OpenAI Agents SDK, without importing either."""

from collections.abc import Iterator
from typing import Any

from contextengine.core.payloads import Json, compact
from contextengine.models.messages.parts import media_part, result_part, text_part
from contextengine.models.messages.values import plain

PYDANTIC_AI = "pydantic_ai"
"""The type of a part that only it understands."""


def unwrapped(given: Any, *, answer_only: bool = False) -> Any:
    """A message, call or run as lists and dicts. Any other object comes back as it is."""
    package = _package_of(given)
    if package == "agents":
        if hasattr(given, "to_input_list"):
            return _text_of(given.final_output) if answer_only else given.to_input_list()
        if hasattr(given, "to_input_items"):
            return given.to_input_items()
        if hasattr(given, "to_input_item"):
            return given.to_input_item()
    elif package == PYDANTIC_AI:
        if hasattr(given, "all_messages"):
            return _text_of(given.output) if answer_only else given.all_messages()
        if getattr(given, "kind", None) in ("request", "response"):
            return _messages(given)
        if hasattr(given, "part_kind"):
            parts = [part for _, part, _ in pydantic_ai_parts([given])]
            return parts[0] if len(parts) == 1 else parts
    return given


def usage_of(given: Any) -> Any:
    """What holds the usage of a response or a run."""
    if _package_of(given) not in ("agents", PYDANTIC_AI):
        return given
    used = getattr(getattr(given, "context_wrapper", given), "usage", given)
    used = used() if callable(used) and not hasattr(used, "input_tokens") else used
    cache = {"cached_tokens": getattr(used, "cache_read_tokens", 0)}
    cache["cache_write_tokens"] = getattr(used, "cache_write_tokens", 0)
    counts = {name: getattr(used, name) for name in ("input_tokens", "output_tokens") if hasattr(used, name)}
    return {**counts, "input_tokens_details": getattr(used, "input_tokens_details", cache)}


def pydantic_ai_parts(given: list[Any], role: str = "user") -> Iterator[tuple[str, Json, Any]]:
    """Each part's role, the part in a provider's shape, and the object that it was made of."""
    for part in given:
        match part.part_kind:
            case "system-prompt":
                yield "system", text_part(part.content), part
            case "user-prompt":
                for item in [part.content] if isinstance(part.content, str) else part.content:
                    yield "user", _item(item), item
            case "tool-return":
                content = [text_part(part.model_response_str()), *map(_item, part.files)]
                yield "user", result_part(part.tool_call_id, content, is_error=part.outcome != "success"), part
            case "retry-prompt" if part.tool_name:
                yield "user", result_part(part.tool_call_id, [text_part(part.model_response())], is_error=True), part
            case "retry-prompt":
                yield "user", text_part(part.model_response()), part
            case "text":
                yield "assistant", text_part(part.content), part
            case "tool-call":
                call = {"type": "function_call", "call_id": part.tool_call_id, "name": part.tool_name}
                yield "assistant", {**call, "arguments": part.args or {}}, part
            case "thinking" if part.provider_name == "anthropic" and part.signature:
                thought = {"type": "thinking", "thinking": part.content, "signature": part.signature}
                hidden = {"type": "redacted_thinking", "data": part.signature}
                yield "assistant", hidden if part.id == "redacted_thinking" else thought, part
            case kind:
                text = getattr(part, "content", None)
                yield (
                    role,
                    {"type": PYDANTIC_AI, "kind": kind, "text": text if isinstance(text, str) else ""},
                    part,
                )


def _messages(message: Any) -> list[Json]:
    messages: list[Json] = []
    for role, part, _ in pydantic_ai_parts(message.parts, "user" if message.kind == "request" else "assistant"):
        if not messages or messages[-1]["role"] != role:
            messages.append({"role": role, "content": []})
        messages[-1]["content"].append(part)
    return messages


def _item(item: Any) -> Json:
    """Of a user's prompt, or a tool's file."""
    if isinstance(text := getattr(item, "content", item), str):
        return text_part(text)
    if item.kind in ("image-url", "document-url"):
        return media_part(item.kind.removesuffix("-url"), item.url)
    if item.kind == "binary" and (item.is_image or item.media_type == "application/pdf"):
        return media_part("image" if item.is_image else "document", item.data_uri)
    return {"type": PYDANTIC_AI, "kind": item.kind, "text": str(getattr(item, "identifier", ""))}


def _text_of(output: Any) -> str:
    return output if isinstance(output, str) else compact(plain(output))


def _package_of(given: object) -> str | None:
    packages = (base.__module__.partition(".")[0] for base in type(given).__mro__)
    return next((name for name in packages if name in ("agents", PYDANTIC_AI)), None)
