"""Carries half an emoji through the `mcp` package's HTTP transports.

JavaScript servers cut strings in the middle of a pair, and JavaScript clients take the result. The package's parser
and serialiser refuse it, so while a message is in their hands each lone surrogate is replaced by a plain marker.
"""

import json
import re
import secrets
from typing import Any

from contextengine.core.payloads import encode

_MARKER = b"~" + secrets.token_hex(12).encode()
_ESCAPES = re.compile(rb"\\(?:\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|u([dD][89a-fA-F][0-9a-fA-F]{2}))")


def mask(text: bytes) -> bytes:
    """For JSON text."""
    if b"\\ud" not in text and b"\\uD" not in text:
        return text
    return _ESCAPES.sub(lambda escape: _MARKER + escape[1] if escape[1] else escape[0], text)


def unmask(text: bytes) -> bytes:
    return text.replace(_MARKER, b"\\u")


def masked(value: Any) -> Any:
    """For a parsed value."""
    text = mask(encode(value))
    return json.loads(text) if _MARKER in text else value


def unmasked(value: Any) -> Any:
    text = encode(value)
    return json.loads(unmask(text)) if _MARKER in text else value
