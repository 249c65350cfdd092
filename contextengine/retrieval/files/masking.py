"""Redacts code without mangling it, and without moving any line.

The redactor is made for logs, where `password=hunter2` is a secret. In code that is an argument and a variable.
"""

import re
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING

from contextengine.core.redaction import MASK, redact
from contextengine.retrieval.files.syntax import parse

if TYPE_CHECKING:
    from tree_sitter import Node

_BARRIER = "\v\0"  # no pattern of the redactor reaches across it, and no packed file holds a NUL
_KEY_START = re.compile(r"(?=-----BEGIN [A-Z ]{0,30}PRIVATE KEY)")
_KEY_BODY = re.compile(r"[A-Za-z0-9+/]{16}")
# Not a literal's type or prefix.
_BARE_VALUE = re.compile(rb"""(?:=>?|:(?! ?&?\w{1,12} ?= ?["'])) *(?![br]["'])(?=[A-Za-z_$*&!{-])""")
_PROSE = re.compile("string|comment|text|regex|heredoc|nowdoc|preproc_arg|uninterpreted|ERROR")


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


class Masker:
    """Masks secrets in a file that has been through `without_keys`. It parses only if it suspects a secret."""

    def __init__(self, path: str, lines: list[str]) -> None:
        self._path, self._lines = path, lines

    def masked(self, start: int, end: int) -> str:
        """Lines `start` to `end`."""
        text = "\n".join(self._lines[start - 1 : end])
        if redact(text) == text:
            return text
        if tree := self._tree:
            offset = self._offsets[start - 1]

            def protect_code(found: re.Match[bytes]) -> bytes:
                node = tree.descendant_for_byte_range(offset + found.end(), offset + found.end() + 1)
                is_code = node is not None and not _PROSE.search(node.type)
                return found[0] + _BARRIER.encode() if is_code else found[0]

            text = _BARE_VALUE.sub(protect_code, text.encode()).decode()
        text = text.replace("-----BEGIN ", f"-----BEGIN{_BARRIER} ")
        return redact(text).replace(_BARRIER, "")

    @cached_property
    def _tree(self) -> "Node | None":
        return parse(self._path, "\n".join(self._lines))

    @cached_property
    def _offsets(self) -> list[int]:
        return [0, *accumulate(len(line.encode()) + 1 for line in self._lines)]
