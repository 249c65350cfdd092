"""Redacts code without mangling it, and without moving any line.

The redactor is made for logs, where `password=hunter2` is a secret. In code that is an argument and a variable.
"""

import re

from contextengine.core.redaction import MASK, redact
from contextengine.retrieval.code.syntax import parse

_SHIELD = "\v\0"  # no pattern of the redactor reaches across it, and no packed file holds a NUL
_KEY_START = re.compile(r"(?=-----BEGIN [A-Z ]{0,30}PRIVATE KEY)")
_KEY_BODY = re.compile(r"[A-Za-z0-9+/]{16}")
_BARE_VALUE = re.compile(rb"(?:=|: |= )(?=[A-Za-z_$*&!{-])")
_PLACEHOLDER = re.compile(r"""(?<=[=:"' ])(?=\$\{|\{\{|\{[A-Za-z_][\w.]{0,80}\}|%\(|%s|<[a-z_-]{1,40}>|\$[A-Z_]+\b)""")
_PROSE = re.compile("string|comment|text|regex|ERROR")


def without_keys(text: str) -> str:
    """For a whole file, since a private key may span chunks. Code that only names a key's header is left alone."""
    if "PRIVATE KEY" not in text:
        return text
    first, *rest = _KEY_START.split(text)
    pieces = [first]
    for piece in rest:
        if _KEY_BODY.search(piece, 0, 200):
            end = re.search(r"-----END [A-Z ]{1,60}-----|\Z", piece)
            key = piece[: end.end()] if end else piece
            piece = MASK + "\n" * key.count("\n") + piece[len(key) :]
        pieces.append(piece)
    return "".join(pieces)


def masked(path: str, lines: list[str], start: int, end: int) -> str:
    """Lines `start` to `end` of a file that has been through `without_keys`."""
    text = "\n".join(lines[start - 1 : end])
    if redact(text) == text:
        return text
    if tree := parse(path, "\n".join(lines)):
        offset = sum(len(line.encode()) + 1 for line in lines[: start - 1])

        def shield_code(found: re.Match[bytes]) -> bytes:
            node = tree.descendant_for_byte_range(offset + found.end(), offset + found.end() + 1)
            is_code = node is not None and not _PROSE.search(node.type)
            return found[0] + _SHIELD.encode() if is_code else found[0]

        text = _BARE_VALUE.sub(shield_code, text.encode()).decode()
    text = _PLACEHOLDER.sub(_SHIELD, text).replace("-----BEGIN ", f"-----BEGIN{_SHIELD} ")
    return redact(text).replace(_SHIELD, "")
