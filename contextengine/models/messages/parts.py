"""The parts of a message: making them, reading their text, and copying them shorter or without secrets."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from contextengine.core.payloads import Json, as_object, compact
from contextengine.core.redaction import MASK, names_a_secret

MEDIA = ("image", "document")
FOREIGN = "foreign"
"""Holds, under `part`, what only the `api` that it came from understands."""
ITEM_ID = "item_id"
"""The id of the Responses item that a part came from, which must go back with the reasoning before it."""

UNREADABLE = "[An attachment that this model cannot open.]"

_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
Edit = Callable[[str], str]

_SHORTEST_SECRET = 6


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


def shortened(parts: Iterable[Json], shorten: Edit, *, media: bool) -> list[Json]:
    """Every call and result stays, so that they still pair. What a provider signed is left as it is."""
    return [_shortened(part, shorten, media) for part in parts]


def redacted(parts: Iterable[Json], redact: Edit) -> list[Json]:
    """Signed reasoning cannot be edited, so if it holds a secret it is left out."""
    kept = []
    for part in parts:
        if part["type"] == "tool_result":
            kept.append({**part, "content": redacted(part["content"], redact)})
        elif part["type"] == "tool_use":
            kept.append({**part, "input": redacted_value(part["input"], redact)})
        elif part["type"] == FOREIGN:
            readable = {k: v for k, v in part["part"].items() if k not in ("signature", "encrypted_content", "data")}
            kept += [part] if _edited(readable, redact) == readable else []
        elif part["type"] in MEDIA and part.get("source", {}).get("type") == "base64":
            kept.append(part)
        else:
            kept.append({key: value if key == "type" else _edited(value, redact) for key, value in part.items()})
    return kept


def redacted_value(value: Any, redact: Edit) -> Any:
    """JSON, in which a key may be all that tells a secret."""
    if isinstance(value, dict):
        return {
            redact(key): MASK if _is_secret(key, item, redact) else redacted_value(item, redact)
            for key, item in value.items()
        }
    return [redacted_value(item, redact) for item in value] if isinstance(value, list) else _edited(value, redact)


def _is_secret(key: str, value: Any, redact: Edit) -> bool:
    if not (isinstance(value, str) and len(value) >= _SHORTEST_SECRET and names_a_secret(key)):
        return False
    return value not in redact(f'"{key}": "{value}"') and redact(value) == value


def _shortened(part: Json, shorten: Edit, media: bool) -> Json:
    match part["type"]:
        case "text":
            return {**part, "text": shorten(part["text"])}
        case "tool_use":
            return {**part, "input": _edited(part["input"], shorten)}
        case "tool_result":
            return {**part, "content": shortened(part["content"], shorten, media=media)}
        case kind:
            return text_part(f"[{kind} left out]") if kind in MEDIA and not media else part


def _edited(value: Any, edit: Edit) -> Any:
    if isinstance(value, dict):
        return {key: _edited(item, edit) for key, item in value.items()}
    if isinstance(value, list):
        return [_edited(item, edit) for item in value]
    return edit(value) if isinstance(value, str) else value
