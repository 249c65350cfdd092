"""A prompt as OpenAI's Chat Completions and Responses APIs take it. They cache a repeated prefix by themselves."""

from collections.abc import Iterator, Sequence
from copy import deepcopy

from contextengine.core.payloads import Json, as_object, compact
from contextengine.models.messages.additions import as_cards, as_items
from contextengine.models.messages.parts import (
    ANY,
    FOREIGN,
    MEDIA,
    UNREADABLE,
    is_item,
    media_url,
    native,
    said,
    text_part,
)
from contextengine.models.messages.prompt import Prompt

CHAT, RESPONSES = "chat", "responses"


def chat_request(prompt: Prompt) -> Json:
    prompt, system = as_cards(prompt), _opening_instructions(prompt)
    messages = [{"role": "system", "content": system}] if system else []
    messages += (shown for message in prompt.messages for shown in chat_messages(message))
    tools = [{"type": "function", "function": _function(tool)} for tool in prompt.tools]
    return deepcopy({"messages": messages, **({"tools": tools} if tools else {})})


def responses_request(prompt: Prompt) -> Json:
    prompt = as_items(prompt, _flat_function)
    request = {
        "instructions": _opening_instructions(prompt),
        "input": [item for message in prompt.messages for item in _items(message)],
        "tools": list(map(_flat_function, prompt.tools)),
    }
    return deepcopy({key: value for key, value in request.items() if value})


def chat_messages(message: Json) -> Iterator[Json]:
    role, parts = message["role"], [part for part in message["content"] if not is_item(part)]
    if role == "assistant":
        yield from filter(None, map(_chat_answer, _as_they_came(parts, CHAT)))
        return
    yield from (chat_result(part) for part in parts if part["type"] == "tool_result")
    if rest := beside_results(parts):
        yield {"role": role, "content": _content(rest, CHAT), **_message_fields(rest, CHAT)}


def beside_results(parts: Sequence[Json]) -> list[Json]:
    """A tool message takes only text, so its images follow it, with whatever else the user's message has."""
    results = [part for part in parts if part["type"] == "tool_result"]
    attached = [part for result in results for part in result["content"] if part["type"] in MEDIA]
    return [*attached, *(part for part in parts if part["type"] != "tool_result" and not is_item(part))]


def user_content(parts: Sequence[Json], as_api: str) -> str | list[Json]:
    """In Chat's shape, with the blocks that only this other API understands."""
    is_theirs = any(part.get("api") == as_api for part in parts)
    return [_part(part, CHAT, "user", as_api) for part in parts] if is_theirs else _content(parts, CHAT)


def chat_result(result: Json) -> Json:
    found = [part["part"] for part in result["content"] if part.get("part", {}).get("type") == "search_result"]
    text = said([*_flagged(result), *(text_part(compact(each)) for each in found)]) or "".join(
        f"[{part['type']}]" for part in result["content"]
    )
    return _restored({"role": "tool", "tool_call_id": result["tool_use_id"], "content": text}, result, CHAT)


def responses_result(result: Json) -> Json:
    has_status = "status" in native(result, RESPONSES).get("fields", {})
    output = _content(result["content"] if has_status else _flagged(result), RESPONSES)
    item = {"type": "function_call_output", "call_id": result["tool_use_id"], "output": output}
    return _restored(item, result, RESPONSES)


def _opening_instructions(prompt: Prompt) -> str:
    """A system message from the middle of the history stays in its place, for as long as that is in the prompt."""
    in_place = {said(message["content"]) for message in prompt.messages if message["role"] == "system"}
    return "\n\n".join(text for text in prompt.instructions if text not in in_place)


def _as_they_came(parts: Sequence[Json], api: str) -> list[list[Json]]:
    """An assistant's parts, by the message that each came in. Nothing may stand between a call and its result."""
    messages: list[list[Json]] = [[]]
    for part in parts:
        if "message" in native(part, api) and messages[-1] and not _calls(messages[-1]):
            messages.append([])
        messages[-1].append(part)
    return messages


def _chat_answer(parts: Sequence[Json]) -> Json | None:
    spoken = [part for part in parts if part["type"] == "text" or part.get("api") in (CHAT, ANY)]
    calls, fields = [_chat_call(call) for call in _calls(parts)], _message_fields(parts, CHAT)
    content = _content(spoken, CHAT) or None
    if not (content or calls):
        return None
    answer = {"role": "assistant", "content": None if content == fields.get("refusal") else content, **fields}
    return {**answer, "tool_calls": calls} if calls else answer


def _chat_call(call: Json) -> Json:
    shown = _restored({"id": call["id"], "type": "function", "function": _called(call)}, call, CHAT)
    return {key: value for key, value in shown.items() if key != "function" or "custom" not in shown}


def _items(message: Json) -> Iterator[Json]:
    role, spoken = message["role"], list[Json]()

    def message_so_far() -> Iterator[Json]:
        if spoken:
            yield {"role": role, "content": _content(spoken, RESPONSES, role), **_message_fields(spoken, RESPONSES)}
            spoken.clear()

    for part in message["content"]:
        stands_alone = is_item(part) or part["type"] in ("tool_use", "tool_result")
        if role == "assistant" and (stands_alone or "message" in native(part, RESPONSES)):
            yield from message_so_far()
        if is_item(part):
            yield part["part"]
        elif part["type"] == "tool_result":
            yield responses_result(part)
        elif part["type"] == "tool_use":
            yield _restored({"type": "function_call", "call_id": part["id"], **_called(part)}, part, RESPONSES)
        elif role != "assistant" or part["type"] == "text" or part.get("api") == RESPONSES:
            spoken.append(part)
    yield from message_so_far()


def _calls(parts: Sequence[Json]) -> list[Json]:
    return [part for part in parts if part["type"] == "tool_use"]


def _message_fields(parts: Sequence[Json], api: str) -> Json:
    return {key: value for part in parts for key, value in native(part, api).get("message", {}).items()}


def _restored(shown: Json, part: Json, api: str) -> Json:
    """With the fields that the part came with, if it came from this API."""
    own = native(part, api)
    for key, value in (*own.get("fields", {}).items(), *own.get("verbatim", {}).items()):
        shown[key] = {**shown[key], **value} if isinstance(shown.get(key), dict) and isinstance(value, dict) else value
    return shown


def _flagged(result: Json) -> list[Json]:
    """Neither API has a field for a failure."""
    content: list[Json] = result["content"]
    unsaid = result.get("is_error") and not said(content).lower().startswith("error")
    return [text_part("Error:"), *content] if unsaid else content


def _content(parts: Sequence[Json], api: str, role: str = "user") -> str | list[Json]:
    """Plain text where it can be, since some compatible servers take nothing else."""
    if all(part["type"] == "text" and not native(part, api).get("fields") for part in parts):
        return said(parts)
    return [_part(part, api, role) for part in parts]


def _part(part: Json, api: str, role: str, as_api: str | None = None) -> Json:
    if part["type"] == FOREIGN and part["api"] in (api, ANY, as_api):
        return as_object(part["part"])
    shown = _restored(_in_shape(part, api, role), part, api)
    if shown["type"] == "refusal":
        shown["refusal"] = shown.pop("text")
    return shown


def _in_shape(part: Json, api: str, role: str) -> Json:
    chat, url, source = api == CHAT, media_url(part), as_object(part.get("source"))
    if part["type"] == "image" and url:
        return (
            {"type": "image_url", "image_url": {"url": url}}
            if chat
            else {"type": "input_image", "image_url": url, "detail": "auto"}
        )
    if url and source["type"] == "base64":
        file = {"filename": part.get("title") or "document.pdf", "file_data": url}
        return {"type": "file", "file": file} if chat else {"type": "input_file", **file}
    if url and not chat:
        return {"type": "input_file", "file_url": url}
    text = part.get("text") or url or source.get("data") or UNREADABLE
    return {"type": "text" if chat else "output_text" if role == "assistant" else "input_text", "text": text}


def _function(tool: Json) -> Json:
    return {"name": tool["name"], "description": tool["description"], "parameters": tool["input_schema"]}


def _flat_function(tool: Json) -> Json:
    # Strict is the default here, and would make every optional argument required.
    return {"type": "function", **_function(tool), "strict": False}


def _called(call: Json) -> Json:
    return {"name": call["name"], "arguments": compact(call["input"])}
