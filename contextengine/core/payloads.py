"""JSON values as they cross the wire. They stay plain dicts, so that no unknown field is lost."""

import hashlib
import json
import math
import unicodedata
from typing import Any

Json = dict[str, Any]

MAX_MESSAGE_BYTES = 64 * 1024 * 1024
MAX_NESTING = 128

_readable = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, allow_nan=False)
_escaped = json.JSONEncoder(separators=(",", ":"), allow_nan=False)
_canonical = json.JSONEncoder(separators=(",", ":"), sort_keys=True)


def compact(value: Any) -> str:
    """JSON as a model should see it: no padding and no escaped letters."""
    return _strictly(_readable, value)


def encode(value: Any) -> bytes:
    """JSON for a wire or a file. Escaping keeps even the half emoji that JavaScript servers send."""
    return _strictly(_escaped, value).encode("ascii")


def indented(value: Any, **options: Any) -> str:
    """JSON for a person to read. The options are those of `json.dumps`."""
    return _strictly(json.JSONEncoder(indent=2, allow_nan=False, **options), value)


def _strictly(encoder: json.JSONEncoder, value: Any) -> str:
    """JSON has no NaN or Infinity, though Python reads and writes them. They become null, as in JavaScript."""
    try:
        return encoder.encode(value)
    except ValueError:
        return encoder.encode(json.loads(json.dumps(value, default=encoder.default), parse_constant=lambda _: None))


def digest(value: Any) -> str:
    """A hash of a value's content, the same whatever the order of its keys."""
    return hashlib.sha256(_canonical.encode(value).encode("ascii")).hexdigest()[:32]


def well_formed(text: str) -> str:
    """The text without lone surrogates, which databases, tokenizers and terminals refuse."""
    return text.encode("utf-8", "replace").decode("utf-8")


def storable(text: str) -> str:
    """The text as every database takes it, trimmed. PostgreSQL refuses NUL."""
    return well_formed(text).replace("\0", "").strip()


def one_line(name: str) -> str:
    """A name in one spelling, however its accents and spaces were typed."""
    return " ".join(unicodedata.normalize("NFC", storable(name)).split())


def well_formed_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {well_formed(key): well_formed_json(part) for key, part in value.items()}
    if isinstance(value, list):
        return [well_formed_json(part) for part in value]
    return well_formed(value) if isinstance(value, str) else value


def without_non_finite(value: Any) -> Any:
    """The value less each NaN and Infinity. For a schema, which null in their place would make invalid."""

    def kept(part: Any) -> bool:
        return not isinstance(part, float) or math.isfinite(part)

    if isinstance(value, dict):
        return {key: without_non_finite(part) for key, part in value.items() if kept(part)}
    if isinstance(value, list):
        return [without_non_finite(part) for part in value if kept(part)]
    return value


def as_object(value: Any) -> Json:
    """A field that should be an object, from a peer that may have sent anything."""
    return value if isinstance(value, dict) else {}


def too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        containers = [item for item in level if isinstance(item, (dict, list))]
        if not containers:
            return False
        level = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]
    return True
