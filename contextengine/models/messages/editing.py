"""Changed copies of a message's parts: shorter, or without secrets."""

from collections.abc import Callable, Iterable
from typing import Any

from contextengine.core.payloads import Json
from contextengine.core.redaction import MASK, names_a_secret
from contextengine.models.messages.parts import FOREIGN, MEDIA, text_part

Edit = Callable[[str], str]

_SHORTEST_SECRET = 6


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
