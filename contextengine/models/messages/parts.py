"""The parts of a message: making them, and reading their text."""

from collections.abc import Iterable, Iterator
from typing import Any

from contextengine.core.payloads import Json, as_object, compact

MEDIA = ("image", "document")
FOREIGN = "foreign"
"""Holds, under `part`, what only the `api` that it came from understands."""
ITEM_ID = "item_id"
"""The id of the Responses item that a part came from, which must go back with the reasoning before it."""

UNREADABLE = "[An attachment that this model cannot open.]"

_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def result_part(call_id: str, content: list[Json], *, is_error: bool = False) -> Json:
    return {
        "type": "tool_result",
        "tool_use_id": call_id,
        "content": content or ([text_part("The call failed.")] if is_error else []),  # Anthropic refuses an empty error
        **({"is_error": True} if is_error else {}),
    }


def foreign_part(api: str, part: Json) -> Json:
    return {"type": FOREIGN, "api": api, "part": part}


def media_part(kind: str, url: str) -> Json:
    """From a web address or a `data:` URL."""
    head, comma, data = url.partition(",")
    if comma and head.startswith("data:"):
        return {"type": kind, "source": {"type": "base64", "media_type": head[5:].partition(";")[0], "data": data}}
    return {"type": kind, "source": {"type": "url", "url": url}}


def media_url(part: Json) -> str | None:
    source = as_object(part.get("source"))
    if source.get("type") == "base64":
        return f"data:{source.get('media_type')};base64,{source.get('data')}"
    return source.get("url")


def from_mcp(part: Any) -> Json:
    """A part of a tool's result. What no model takes is named in its place."""
    part = as_object(part)
    held = as_object(part.get("resource")) or part
    data, media_type = held.get("data") or held.get("blob"), held.get("mimeType")
    if isinstance(held.get("text"), str):
        return text_part(held["text"])
    if isinstance(data, str) and media_type in _IMAGE_TYPES:
        return media_part("image", f"data:{media_type};base64,{data}")
    about = ", ".join(str(held[key]) for key in ("name", "uri", "mimeType") if held.get(key))
    return text_part(f"[{part.get('type', 'content')}: {about}]")


def of_type(kind: str, messages: Iterable[Json]) -> Iterator[Json]:
    return (part for message in messages for part in message["content"] if part["type"] == kind)


def said(parts: Iterable[Json]) -> str:
    """Only the text parts."""
    return "\n\n".join(part["text"] for part in parts if part["type"] == "text")


def described(parts: Iterable[Json]) -> str:
    """The parts as a transcript would show them."""
    return "\n".join(filter(None, map(_described, parts)))


def _described(part: Json) -> str:
    match part["type"]:
        case "text":
            return str(part["text"])
        case "tool_use":
            return f"Called {part['name']} {compact(part['input'])}"
        case "tool_result":
            return f"{'Error' if part.get('is_error') else 'Result'}: {described(part['content'])}"
        case kind:
            return f"[{kind}]" if kind in MEDIA else ""
