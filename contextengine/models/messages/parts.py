"""The parts of a message: making them, reading their text, and copying them shorter or without secrets."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from contextengine.core.payloads import Json, as_object, compact
from contextengine.core.redaction import MASK, names_a_secret

MEDIA = ("image", "document")
FOREIGN = "foreign"
"""Holds, under `part`, what only the `api` that it came from understands."""
NATIVE = "native"
"""What else a part came with, for its `api` alone: its own `fields`, those of the `message` that it begins, and
`verbatim` copies of its content, which hold only while that is not edited."""
ANY = "any"
"""The `api` of what could be any provider's."""
ITEM_ID = "item_id"
"""In a conversation that the first release stored: the id of the Responses item that a part came from."""
LOAD = "tool_load"
"""Holds the `tools` that are added at this place. Those `by_name` cannot be called through another tool."""

UNREADABLE = "[An attachment that this model cannot open.]"

_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
Edit = Callable[[str], str]

_SHORTEST_SECRET = 6
_SEALED = re.compile(r"signature|^encrypted_|^(?:id|call_id|type)$")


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


def with_native(part: Json, api: str, **kept: Json) -> Json:
    """A message's fields stay with its first part, even where that part's own are another API's."""
    kept = {key: value for key, value in kept.items() if value}
    return (
        {**part, NATIVE: {**part.get(NATIVE, {}), api: {**part.get(NATIVE, {}).get(api, {}), **kept}}} if kept else part
    )


def native(part: Json, api: str) -> Json:
    if ITEM_ID in part and api == "responses":
        item = {"id": part[ITEM_ID]}
        message = {"message": {**item, "type": "message", "status": "completed"}, "fields": {"annotations": []}}
        return message if part["type"] == "text" else {"fields": item}
    by_api = part.get(NATIVE, {})
    return {**by_api.get(ANY, {}), **by_api.get(api, {})}


def bare(parts: Iterable[Json]) -> list[Json]:
    """Without what only one API is given."""
    own = ({key: value for key, value in part.items() if key != NATIVE} for part in parts)
    return [{**part, "content": bare(part["content"])} if part["type"] == "tool_result" else part for part in own]


def is_item(part: Json) -> bool:
    """Whether it stands beside the messages in a request to the Responses API."""
    is_theirs = part["type"] == FOREIGN and part["api"] == "responses"
    return bool(is_theirs and not part.get("inner") and not part["part"]["type"].startswith("input_"))


def is_thinking(part: Json) -> bool:
    """Whether Anthropic has signed it, together with all that came before."""
    return part.get("api") == "anthropic" and part["part"]["type"] in ("thinking", "redacted_thinking")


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
        case "foreign" if isinstance(output := part["part"].get("output"), str):
            return f"Result: {output}"
        case kind:
            return f"[{kind}]" if kind in MEDIA else ""


def shortened(parts: Iterable[Json], shorten: Edit, *, media: bool) -> list[Json]:
    """Every call and result stays, so that they still pair. What a provider signed is left as it is."""
    return [_shortened(part, shorten, media) for part in parts]


def redacted(parts: Iterable[Json], redact: Edit) -> list[Json]:
    """Signed reasoning cannot be edited, so if it holds a secret it is left out."""
    return [kept for part in parts if (kept := _redacted(part, redact))]


def _redacted(part: Json, redact: Edit) -> Json | None:
    if part["type"] == "tool_result":
        new = {**part, "content": redacted(part["content"], redact)}
    elif part["type"] == "tool_use":
        new = _with_input(part, redacted_value(part["input"], redact))
    elif part["type"] in MEDIA and part.get("source", {}).get("type") == "base64":
        new = part
    else:
        new = {
            key: value if key in ("type", NATIVE) else _edited(value, redact, seals=True) for key, value in part.items()
        }
        if part["type"] == FOREIGN and isinstance(part["part"].get("input"), dict):
            new["part"]["input"] = redacted_value(part["part"]["input"], redact)
        if new != part and part["type"] == FOREIGN and part["part"].keys() & {"signature", "encrypted_content"}:
            return None
    return {**new, NATIVE: _edited(new[NATIVE], redact, seals=True)} if NATIVE in new else new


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
            return _with_input(part, _edited(part["input"], shorten))
        case "foreign" if "output" in part["part"]:
            return {**part, "part": {**part["part"], "output": _edited(part["part"]["output"], shorten, seals=True)}}
        case "tool_result":
            return {**part, "content": shortened(part["content"], shorten, media=media)}
        case kind:
            return text_part(f"[{kind} left out]") if kind in MEDIA and not media else part


def _with_input(call: Json, arguments: Json) -> Json:
    if arguments == call["input"] or NATIVE not in call:
        return {**call, "input": arguments}
    kept = {api: {key: own[key] for key in own if key != "verbatim"} for api, own in call[NATIVE].items()}
    return {**call, "input": arguments, NATIVE: kept}


def _edited(value: Any, edit: Edit, *, seals: bool = False) -> Any:
    """Every text; with `seals`, not ids, signatures and encoded media."""
    if isinstance(value, dict):
        return {
            key: item if seals and _is_sealed(key, value) else _edited(item, edit, seals=seals)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_edited(item, edit, seals=seals) for item in value]
    return edit(value) if isinstance(value, str) else value


def _is_sealed(key: str, holder: Json) -> bool:
    if not isinstance(text := holder[key], str):
        return False
    is_encoded = key == "data" and (holder.get("type") in ("base64", "redacted_thinking") or "format" in holder)
    return is_encoded or text.startswith("data:image") or _SEALED.search(key) is not None
