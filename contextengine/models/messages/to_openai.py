"""A prompt as OpenAI's Chat Completions and Responses APIs take it. They cache a repeated prefix by themselves."""

from collections.abc import Iterator, Sequence
from copy import deepcopy

from contextengine.core.payloads import Json, as_object, compact
from contextengine.models.messages.parts import FOREIGN, ITEM_ID, MEDIA, UNREADABLE, media_url, said, text_part
from contextengine.models.messages.prompt import Prompt


def chat_request(prompt: Prompt) -> Json:
    messages = [{"role": "system", "content": prompt.system}] if prompt.system else []
    messages += (shown for message in prompt.messages for shown in chat_messages(message))
    tools = [{"type": "function", "function": _function(tool)} for tool in prompt.tools]
    return deepcopy({"messages": messages, **({"tools": tools} if tools else {})})


def responses_request(prompt: Prompt) -> Json:
    # Strict is the default here, and would make every optional argument required.
    tools = [{"type": "function", **_function(tool), "strict": False} for tool in prompt.tools]
    items = [item for message in prompt.messages for item in _items(message)]
    request = {"instructions": prompt.system, "input": items, "tools": tools}
    return deepcopy({key: value for key, value in request.items() if value})


def chat_messages(message: Json) -> Iterator[Json]:
    parts = message["content"]
    if message["role"] == "assistant":
        calls = [{"id": p["id"], "type": "function", "function": _called(p)} for p in parts if p["type"] == "tool_use"]
        if calls or said(parts):
            yield {"role": "assistant", "content": said(parts) or None, **({"tool_calls": calls} if calls else {})}
        return
    results = [part for part in parts if part["type"] == "tool_result"]
    yield from map(chat_result, results)
    # A tool message takes only text, so its images follow it.
    attached = [part for result in results for part in result["content"] if part["type"] in MEDIA]
    if rest := [*attached, *(part for part in parts if part["type"] != "tool_result")]:
        yield {"role": "user", "content": _content(rest, "chat")}


def chat_result(result: Json) -> Json:
    text = said(_flagged(result)) or "".join(f"[{part['type']}]" for part in result["content"])
    return {"role": "tool", "tool_call_id": result["tool_use_id"], "content": text}


def responses_result(result: Json) -> Json:
    output = _content(_flagged(result), "responses")
    return {"type": "function_call_output", "call_id": result["tool_use_id"], "output": output}


def _items(message: Json) -> Iterator[Json]:
    role, parts = message["role"], message["content"]
    items = [p for p in parts if p["type"] == FOREIGN and p["api"] == "responses" and "input_" not in p["part"]["type"]]
    for part in parts:
        named = {"id": part[ITEM_ID]} if items and ITEM_ID in part else {}
        if part in items:
            yield part["part"]
        elif part["type"] == "tool_result":
            yield responses_result(part)
        elif part["type"] == "tool_use":
            yield {"type": "function_call", **named, "call_id": part["id"], **_called(part)}
        elif role == "assistant" and part["type"] == "text" and named:
            content = [{"type": "output_text", "text": part["text"], "annotations": []}]
            yield {"type": "message", **named, "role": role, "status": "completed", "content": content}
        elif role == "assistant" and part["type"] == "text":
            yield {"role": role, "content": part["text"]}
    if role == "user" and (rest := [part for part in parts if part["type"] != "tool_result" and part not in items]):
        yield {"role": role, "content": _content(rest, "responses")}


def _flagged(result: Json) -> list[Json]:
    """Neither API has a field for a failure."""
    content: list[Json] = result["content"]
    unsaid = result.get("is_error") and not said(content).lower().startswith("error")
    return [text_part("Error:"), *content] if unsaid else content


def _content(parts: Sequence[Json], api: str) -> str | list[Json]:
    """Plain text where it can be, since some compatible servers take nothing else."""
    return said(parts) if all(part["type"] == "text" for part in parts) else [_part(part, api) for part in parts]


def _part(part: Json, api: str) -> Json:
    chat, url, source = api == "chat", media_url(part), as_object(part.get("source"))
    if part["type"] == FOREIGN and part["api"] == api:
        return as_object(part["part"])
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
    return {"type": "text" if chat else "input_text", "text": text}


def _function(tool: Json) -> Json:
    return {"name": tool["name"], "description": tool["description"], "parameters": tool["input_schema"]}


def _called(call: Json) -> Json:
    return {"name": call["name"], "arguments": compact(call["input"])}
