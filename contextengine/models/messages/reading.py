"""Reads messages and tool calls in the shapes of Anthropic, OpenAI (Chat and Responses) and LangChain."""

import json
import secrets
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from contextengine.core.errors import InputError
from contextengine.core.payloads import MAX_NESTING, Json, as_object, compact, too_deep, well_formed
from contextengine.models.client import Usage
from contextengine.models.messages.parts import ITEM_ID, MEDIA, foreign_part, media_part, result_part, text_part

Shape = Literal["anthropic", "chat", "responses", "langchain"]

_ROLES = {
    **dict.fromkeys(("user", "human", "HumanMessageChunk"), "user"),
    **dict.fromkeys(("assistant", "ai", "AIMessageChunk"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
_CALLS = ("tool_use", "function_call", "tool_call")
_RESULTS = ("tool_result", "function_call_output")
_ANTHROPIC_ONLY = ("thinking", "server_tool_use", "mcp_tool_use", "_result", "container_upload", "tool_reference")
_RESPONSES_ONLY = ("reasoning", "_call", "_output", "item_reference", "compaction", "mcp_list_tools")


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: Any
    """As they came: an object, or JSON text that may be broken."""
    shape: Shape


def read_call(given: object) -> ToolCall:
    call = as_object(plain(given))
    named = as_object(call.get("function")) or call
    if not isinstance(named.get("name"), str) or not named["name"]:
        raise InputError(
            f"This {call.get('type') or type(given).__name__} is not a tool call. Give a `tool_use` block, one of "
            "a message's `tool_calls`, or a `function_call` item."
        )
    shape: Shape = (
        "chat"
        if named is not call
        else "responses"
        if "call_id" in call
        else "langchain"
        if "args" in call
        else "anthropic"
    )
    arguments = next((named[key] for key in ("input", "arguments", "args") if key in named), None)
    return ToolCall(
        str(call.get("call_id") or call.get("id") or f"call_{secrets.token_hex(8)}"), named["name"], arguments, shape
    )


def read_messages(given: object, what: str = "history") -> list[Json]:
    """Roles are `user`, `assistant` and `system`. Tool results are parts of user messages."""
    if (
        isinstance(given, str | bytes | Mapping)
        or hasattr(given, "model_dump")
        or not isinstance(given, Iterable | None)
    ):
        raise InputError(f'`{what}` is a list of messages, such as [{{"role": "user", "content": "Hello"}}].')
    messages: list[Json] = []
    for number, item in enumerate(given or ()):
        try:
            messages += _messages(plain(item))
        except InputError as error:
            raise InputError(f"{what}[{number}]: {error}") from None
    return messages


def read_said(given: object, role: str) -> list[Json]:
    """What one side says: a text, a list of parts, a message or a provider's response, or a list of those."""
    if isinstance(given, bytes):
        raise InputError("A message is a text. Decode bytes first.")
    messages: list[Json] = []
    for item in map(plain, given if isinstance(given, list | tuple) else [] if given is None else [given]):
        is_part = isinstance(item, str) or not ({"role", "choices", "output"} & as_object(item).keys() or _role(item))
        for message in [{"role": role, "content": _content([item])}] if is_part else _messages(item):
            if message["role"] != role:
                raise InputError(f"This is a message of the {message['role']}, where one of the {role} belongs.")
            messages.append(message)
    parts = [part for message in messages for part in message["content"]]
    return [{"role": role, "content": parts}] if parts else []


def read_usage(given: object) -> Usage | None:
    """From a provider's response or its `usage`."""
    if given is None or isinstance(given, Usage):
        return given
    outer = as_object(plain(given))
    used = as_object(outer.get("usage") or outer.get("usage_metadata")) or outer
    if not used.keys() & {"input_tokens", "prompt_tokens"}:
        return None
    details = ("prompt_tokens_details", "input_tokens_details", "input_token_details")
    cache = next((as_object(used[key]) for key in details if key in used), {})

    def number(holder: Json, *names: str) -> int:
        return sum(holder[name] for name in names if isinstance(holder.get(name), int))

    read, written = number(used, "cache_read_input_tokens"), number(used, "cache_creation_input_tokens")
    return Usage(
        number(used, "input_tokens", "prompt_tokens") + read + written,  # Anthropic counts these beside the input
        number(used, "output_tokens", "completion_tokens"),
        read + number(cache, "cached_tokens", "cache_read"),
        written + number(cache, "cache_write_tokens", "cache_creation"),
    )


def plain(value: Any, depth: int = 0) -> Any:
    """As JSON would hold it, in a copy of its own. The packages' objects are Pydantic models."""
    if isinstance(value, str):
        return value if value.isascii() else well_formed(value)
    if value is None or isinstance(value, bool | int | float):
        return value
    if depth > MAX_NESTING:
        raise InputError(f"It is nested deeper than the limit of {MAX_NESTING} levels.")
    if isinstance(value, Mapping):
        return {plain(str(key)): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    if hasattr(value, "model_dump"):
        return plain(value.model_dump(by_alias=True, exclude_none=True, warnings=False), depth + 1)
    if hasattr(value, "to_anthropic"):  # a result of `execute`
        return plain(value.to_anthropic(), depth + 1)
    return plain(str(value))


def _role(item: Any) -> str | None:
    return _ROLES.get(str(as_object(item).get("role") or as_object(item).get("type")))


def _messages(item: Any) -> Iterator[Json]:
    if isinstance(item, list) and len(item) == 2 and isinstance(item[0], str):  # LangChain's ("human", "Hello")
        item = {"role": item[0], "content": item[1]}
    if not isinstance(item, dict):
        raise InputError('It is not a message. A message looks like {"role": "user", "content": "Hello"}.')
    kind, role = str(item.get("type")), _role(item)
    if role and isinstance(item.get("data"), dict):  # LangChain's stored form
        item = item["data"]
    if role == "tool":
        result = result_part(
            str(item.get("tool_call_id")), _content(item.get("content")), is_error=item.get("status") == "error"
        )
        yield {"role": "user", "content": [result]}
    elif role:
        yield {"role": role, "content": _body(item, role)}
    elif isinstance(item.get("choices"), list) and item["choices"]:
        yield from _messages(as_object(item["choices"][0]).get("message"))
    elif item.get("object") == "response":
        yield from (message for inner in item.get("output") or () for message in _messages(inner))
    elif "role" not in item and kind.endswith((*_CALLS, *_RESULTS, *_RESPONSES_ONLY)):
        yield {"role": "user" if kind.endswith((*_RESULTS, "_output")) else "assistant", "content": _content([item])}
    else:
        raise InputError(f"Its role is {compact(item.get('role'))[:50]}. Use user, assistant, system or tool.")


def _body(item: Json, role: str) -> list[Json]:
    if not item.keys() & {"content", "tool_calls", "refusal"} and role != "assistant":
        raise InputError("It has no `content`.")
    parts = _content(item.get("content") or item.get("refusal"))
    if item.get("type") == "message" and "status" in item and item.get("id"):
        parts = [{**part, ITEM_ID: item["id"]} for part in parts]
    if not isinstance(item.get("tool_calls") or [], list):
        raise InputError("Its `tool_calls` is not a list.")
    calls = [_call(call) for key in ("tool_calls", "invalid_tool_calls") for call in item.get(key) or ()]
    # LangChain has a call both in `tool_calls` and, as its provider sent it, in `content`.
    listed = {call["id"] for call in calls}
    return [part for part in parts if part["type"] != "tool_use" or part["id"] not in listed] + calls


def _content(content: Any) -> list[Json]:
    given = content if isinstance(content, list) else [] if content is None else [content]
    return [part for part in map(_part, given) if part["type"] != "text" or part["text"].strip()]


def _part(part: Any) -> Json:
    if not isinstance(part, dict) or not isinstance(kind := part.get("type"), str):
        return text_part(part if isinstance(part, str) else compact(part))
    part = {key: value for key, value in part.items() if key != "cache_control"}
    if kind in ("text", "input_text", "output_text", "refusal"):
        return text_part(str(part.get("text") or part.get("refusal") or ""))
    if kind in _CALLS:
        return _call(part)
    if kind in _RESULTS:
        failed = bool(part.get("is_error")) or part.get("status") == "failed"
        content = _content(part.get("content", part.get("output")))
        return result_part(str(part.get("tool_use_id") or part.get("call_id")), content, is_error=failed)
    if kind in (*MEDIA, "image_url", "input_image", "file", "input_file"):
        return _media(kind, part)
    if kind.endswith(_ANTHROPIC_ONLY):
        return foreign_part("anthropic", part)
    if kind.endswith(_RESPONSES_ONLY):
        return foreign_part("responses", part)
    if kind == "input_audio":
        return foreign_part("chat", part)
    return text_part(compact(part))  # such as a tool's own JSON, which happens to have a `type`


def _media(kind: str, part: Json) -> Json:
    if kind in MEDIA and "source" in part:
        if not isinstance(part["source"], dict):
            raise InputError(f'The `source` of this {kind} is an object, such as {{"type": "url", "url": "…"}}.')
        return part
    held = as_object(part.get("image_url") or part.get("file")) or part
    url = held.get("url") or held.get("image_url") or held.get("file_data") or held.get("file_url")
    if data := held.get("base64") or held.get("data"):  # LangChain's own form, or MCP's
        url = f"data:{held.get('mime_type') or held.get('mimeType')};base64,{data}"
    if isinstance(url, str):
        return media_part("image" if "image" in kind else "document", url)
    return foreign_part("responses" if kind.startswith("input_") else "chat", part)  # a file that OpenAI holds


def _call(given: Any) -> Json:
    call = read_call(given)
    arguments = call.arguments
    if isinstance(arguments, str):
        try:
            parsed = json.loads(arguments or "{}", strict=False)
            arguments = arguments if too_deep(parsed) else plain(parsed)
        except (ValueError, RecursionError):
            pass  # the model wrote broken JSON, and its history should show that
    given_id = given.get("call_id") or given.get("id") or "call"
    part: Json = {"type": "tool_use", "id": str(given_id), "name": call.name}
    part["input"] = arguments if isinstance(arguments, dict) else {"arguments": arguments} if arguments else {}
    return {**part, ITEM_ID: given["id"]} if call.shape == "responses" and given.get("id") else part
