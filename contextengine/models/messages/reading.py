"""Reads messages and tool calls in the shapes of Anthropic, OpenAI (Chat and Responses) and LangChain."""

import json
import secrets
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, is_dataclass
from typing import Any, Literal

from contextengine.core.errors import InputError
from contextengine.core.payloads import Json, as_object, compact, too_deep
from contextengine.models.client import Usage
from contextengine.models.messages.frameworks import PYDANTIC_AI, unwrapped, usage_of
from contextengine.models.messages.pairing import CALL_ID
from contextengine.models.messages.parts import (
    ANY,
    MEDIA,
    NATIVE,
    foreign_part,
    media_part,
    result_part,
    text_part,
    with_native,
)
from contextengine.models.messages.values import not_understood, plain

Shape = Literal["anthropic", "chat", "responses", "langchain"]

_ROLES = {
    **dict.fromkeys(("user", "human", "HumanMessageChunk"), "user"),
    **dict.fromkeys(("assistant", "ai", "AIMessageChunk"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
_CALLS = ("tool_use", "function_call", "tool_call")
_RESULTS = ("tool_result", "function_call_output")
_ANTHROPIC_ONLY = (
    *("thinking", "server_tool_use", "mcp_tool_use", "_result", "container_upload", "tool_reference"),
    *("browser_state", "tool_addition", "tool_removal", "mcp_tool_listing", "fallback"),
)
_RESPONSES_ONLY = ("reasoning", "_call", "_output", "item_reference", "mcp_list_tools", "_request", "_response")
_FROM_THE_CALLER = ("_output", "_response", "compaction_trigger")
_RESPONSES_PARTS = ("input_text", "output_text", "input_image", "input_file")
_KEPT_FOR_LANGCHAIN = ("additional_kwargs", "response_metadata", "id", "name")
# The first is the engine's to set, and the others are added by the client packages.
_NEVER_SENT_BACK = ("cache_control", "parsed", "parsed_output", "parsed_arguments")


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: Any
    """As they came: an object, or JSON text that may be broken."""
    shape: Shape


def read_call(given: object) -> ToolCall:
    call = as_object(plain(unwrapped(given)))
    named = as_object(call.get("function") or call.get("custom")) or call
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
    given = unwrapped(given)
    if (
        isinstance(given, str | bytes | Mapping)
        or hasattr(given, "model_dump")
        or not isinstance(given, Iterable | None)
    ):
        raise InputError(f'`{what}` is a list of messages, such as [{{"role": "user", "content": "Hello"}}].')
    messages: list[Json] = []
    for number, item in enumerate(given or ()):
        try:
            messages += (message for each in _items([item]) for message in _messages(each))
        except InputError as error:
            raise InputError(f"{what}[{number}]: {error}") from None
    return messages


def read_said(given: object, role: str) -> list[Json]:
    """What one side says: a text, a list of parts, a message or a provider's response, or a list of those."""
    if isinstance(given, bytes):
        raise InputError("A message is a text. Decode bytes first.")
    messages: list[Json] = []
    given = unwrapped(given, answer_only=role == "assistant")
    for item in _items(given if isinstance(given, list | tuple) else [] if given is None else [given]):
        is_part = not ({"role", "choices", "output"} & as_object(item).keys() or _role(item))
        api = ANY if role == "assistant" else None
        for message in [{"role": role, "content": _content([item], api)}] if is_part else _messages(item):
            if message["role"] != role:
                raise InputError(f"This is a message of the {message['role']}, where one of the {role} belongs.")
            messages.append(message)
    parts = [part for message in messages for part in message["content"]]
    return [{"role": role, "content": parts}] if parts else []


def read_usage(given: object) -> Usage | None:
    """From a provider's response or its `usage`."""
    if given is None or isinstance(given, Usage):
        return given
    outer = as_object(plain(usage_of(given)))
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


def _items(given: Iterable[object]) -> Iterator[Any]:
    for item in given:
        if (inner := unwrapped(item)) is not item:
            yield from _items(inner) if isinstance(inner, list) else [plain(inner)]
        elif is_dataclass(item) and not hasattr(item, "to_anthropic") and str(item) == repr(item):
            raise not_understood(item)  # its fields may be a message's, under names that mean nothing here
        else:
            yield plain(item)


def _role(item: Any) -> str | None:
    return _ROLES.get(str(as_object(item).get("role") or as_object(item).get("type")))


def _messages(item: Any) -> Iterator[Json]:
    if isinstance(item, list) and len(item) == 2 and isinstance(item[0], str):  # LangChain's ("human", "Hello")
        item = {"role": item[0], "content": item[1]}
    if not isinstance(item, dict):
        raise InputError('It is not a message. A message looks like {"role": "user", "content": "Hello"}.')
    kind, role = item.get("type"), _role(item)
    if role and isinstance(item.get("data"), dict):  # LangChain's stored form
        item = item["data"]
    if isinstance(kind, str) and kind not in ("message", *_ROLES) and not {"role", "content"} <= item.keys():
        [part] = _content([item], ANY) if _is_a_part(item) else [foreign_part("responses", _rest(item))]
        yield {"role": "user" if kind.endswith((*_RESULTS, *_FROM_THE_CALLER)) else "assistant", "content": [part]}
    elif role == "tool":
        yield {"role": "user", "content": [_tool_message(item)]}
    elif role:
        yield {"role": role, "content": _body(item, role)}
    elif isinstance(item.get("choices"), list) and item["choices"]:
        yield from _messages(as_object(item["choices"][0]).get("message"))
    elif item.get("object") == "response":
        yield from (message for inner in item.get("output") or () for message in _messages(inner))
    else:
        raise InputError(f"Its role is {compact(item.get('role'))[:50]}. Use user, assistant, system or tool.")


def _is_a_part(item: Json) -> bool:
    """Of what stands in a history with no role. All else is an item of the Responses API."""
    if item["type"] in ("text", *MEDIA, "image_url", *_RESPONSES_PARTS):
        raise InputError('It is a part of a message. Put it in one: {"role": "user", "content": [part]}.')
    return item["type"] in (*_CALLS, *_RESULTS) or item["type"].endswith(_ANTHROPIC_ONLY)


def _rest(item: Json, *read: str) -> Json:
    return {key: value for key, value in item.items() if value is not None and key not in (*read, *_NEVER_SENT_BACK)}


def _api_of(item: Json) -> str:
    """A message's API, as far as it shows."""
    if "additional_kwargs" in item or "role" not in item:
        return "langchain"
    if "stop_reason" in item or "model" in item:
        return "anthropic"
    content = item["content"] if isinstance(item.get("content"), list) else ()
    has_their_parts = any(as_object(part).get("type") in _RESPONSES_PARTS for part in content)
    return "responses" if item.get("type") == "message" or "phase" in item or has_their_parts else ANY


def _tool_message(item: Json) -> Json:
    failed = item.get("status") == "error"
    result = result_part(str(item.get("tool_call_id")), _content(item.get("content")), is_error=failed)
    if _api_of(item) == "langchain":
        return with_native(result, "langchain", fields={key: item[key] for key in _KEPT_FOR_LANGCHAIN if item.get(key)})
    return with_native(result, "chat", fields=_rest(item, "role", "content", "tool_call_id", "status"))


def _body(item: Json, role: str) -> list[Json]:
    if not item.keys() & {"content", "tool_calls", "refusal"} and role != "assistant":
        raise InputError("It has no `content`.")
    if not isinstance(item.get("tool_calls") or [], list):
        raise InputError("Its `tool_calls` is not a list.")
    api, content = _api_of(item), item.get("content") or item.get("refusal")
    parts = _content(content, api if isinstance(content, list) else None)
    calls = [_call(call) for key in ("tool_calls", "invalid_tool_calls") for call in item.get(key) or ()]
    # LangChain has a call both in `tool_calls` and, as its provider sent it, in `content`.
    blocks = (
        {b.get("call_id") or b.get("id"): b for b in map(as_object, content or ()) if b.get("type") in _CALLS}
        if calls
        else {}
    )
    calls = [with_native(call, "langchain", verbatim=blocks.get(call["id"], {})) for call in calls]
    listed = {call["id"] for call in calls}
    parts = [part for part in parts if part["type"] != "tool_use" or part["id"] not in listed] + calls
    if api == "langchain":
        fields = {key: item[key] for key in _KEPT_FOR_LANGCHAIN if item.get(key)}
        parts = [with_native(part, api, fields={"own": True}) if part["type"] == "foreign" else part for part in parts]
    else:
        fields = {} if api == "anthropic" else _rest(item, "role", "content", "tool_calls", "function_call")
    if not parts and item.get("audio"):
        parts = [text_part(str(as_object(item["audio"]).get("transcript") or "[audio]"))]
    if item.get("role") == "developer":
        fields["role"] = "developer"
        parts[:1] = [with_native(part, ANY, message={"role": "developer"}) for part in parts[:1]]
    return [with_native(part, "chat" if api == ANY else api, message=fields) for part in parts[:1]] + parts[1:]


def _content(content: Any, api: str | None = None) -> list[Json]:
    """With no `api`, it may be a tool's own JSON, whose `type` means nothing here."""
    given = content if isinstance(content, list) else [] if content is None else [content]
    parts = (_part(part, api) for part in given)
    return [part for part in parts if part["type"] != "text" or part["text"].strip()]


def _part(part: Any, api: str | None) -> Json:
    if not isinstance(part, dict) or not isinstance(kind := part.get("type"), str):
        return text_part(part if isinstance(part, str) else compact(part))
    if kind in ("text", "input_text", "output_text", "refusal"):
        return _text(kind, part, api)
    if kind in _CALLS:
        return _call(part)
    if kind in _RESULTS:
        failed = bool(part.get("is_error")) or part.get("status") == "failed"
        content = _content(part.get("content", part.get("output")))
        result = result_part(str(part.get("tool_use_id") or part.get("call_id")), content, is_error=failed)
        fields = _rest(part, "type", "tool_use_id", "call_id", "content", "output", "is_error")
        return with_native(result, "anthropic" if kind == "tool_result" else "responses", fields=fields)
    whole = {key: value for key, value in part.items() if key not in _NEVER_SENT_BACK}
    if kind in (*MEDIA, "image_url", "input_image", "file", "input_file"):
        return _media(kind, whole)
    if api == "langchain" and kind.startswith("server_tool_") and kind != "server_tool_use":
        return foreign_part(api, whole)
    if api is None and kind.endswith("_result") and kind != "search_result":
        return text_part(compact(part))
    if kind.endswith(_ANTHROPIC_ONLY) or (kind == "compaction" and "id" not in part):
        return foreign_part("anthropic", whole)
    if kind == PYDANTIC_AI:
        return foreign_part(kind, whole)
    if api == "responses":
        return {**foreign_part(api, whole), "inner": True}
    if api == "langchain" and kind == "reasoning" and "summary" not in part:
        return foreign_part(api, whole)
    if kind.endswith((*_RESPONSES_ONLY, "compaction")) and (api or kind.endswith(("reasoning", "_call", "_output"))):
        return foreign_part("responses", whole)
    if kind == "input_audio" or (api and kind.endswith("_url")):
        return foreign_part("chat", whole)
    return foreign_part(api, whole) if api else text_part(compact(part))


def _text(kind: str, part: Json, api: str | None) -> Json:
    text, fields = text_part(str(part.get("text") or part.get("refusal") or "")), _rest(part, "text", "refusal")
    if kind != "text":
        return with_native(text, "chat" if kind == "refusal" and api == ANY else "responses", fields=fields)
    del fields["type"]
    if api is None:  # a tool's part may have MCP's fields, which no provider takes
        fields = {key: value for key, value in fields.items() if key == "citations"}
    api = "chat" if api == ANY and fields.keys() & {"prompt_cache_breakpoint", "extra_content"} else api
    return with_native(text, "anthropic" if "citations" in fields and api != "langchain" else api or ANY, fields=fields)


def _media(kind: str, part: Json) -> Json:
    if kind in MEDIA and "source" in part:
        if not isinstance(part["source"], dict):
            raise InputError(f'The `source` of this {kind} is an object, such as {{"type": "url", "url": "…"}}.')
        return part
    held = as_object(part.get("image_url") or part.get("file")) or part
    url = held.get("url") or held.get("image_url") or held.get("file_data") or held.get("file_url")
    api = "responses" if kind.startswith("input_") else "chat"
    if data := held.get("base64") or held.get("data"):  # LangChain's own form, or MCP's
        url = f"data:{held.get('mime_type') or held.get('mimeType')};base64,{data}"
    if not isinstance(url, str):
        return foreign_part(api, part)  # a file that OpenAI holds
    fields = _rest(held, "type", "url", "image_url", "file_data", "file_url")
    if held is not part:
        fields = {**_rest(part, "type", kind), **({kind: fields} if fields else {})}
    is_openais = api == "responses" or held is not part
    return with_native(
        media_part("image" if "image" in kind else "document", url), api, fields=fields if is_openais else {}
    )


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
    # Broken JSON is not sent back as it was, since many servers refuse the whole request for it.
    is_text = isinstance(call.arguments, str) and call.arguments and isinstance(arguments, dict)
    verbatim = {"arguments": call.arguments} if is_text and call.arguments != compact(arguments) else {}
    if call.shape in ("chat", "responses") and not CALL_ID.fullmatch(part["id"]):
        part[NATIVE] = {call.shape: {}}  # so that this API gets it back once it has been mended for the others
    if call.shape == "responses":
        return with_native(
            part, call.shape, fields=_rest(given, "type", "call_id", "name", "arguments"), verbatim=verbatim
        )
    if call.shape == "chat":
        fields = _rest(given, "id", "function", "index", *["type"] * ("custom" not in given))
        if inner := _rest(as_object(given.get("function")), "name", "arguments"):
            fields["function"] = inner
        return with_native(part, call.shape, fields=fields, verbatim=verbatim and {"function": verbatim})
    is_theirs = call.shape == "anthropic"
    return with_native(part, call.shape, fields=_rest(given, "type", "id", "name", "input") if is_theirs else {})
