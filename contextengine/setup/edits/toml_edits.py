"""Adds and removes tables in the text of a TOML file. Comments and layout elsewhere stay as they are."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import tomlkit

from contextengine.config.layouts import Place, value_at

_HEADER = re.compile(r"^[ \t]*\[.*\][ \t]*(?:#.*)?\r?$", re.MULTILINE)
# Strings and comments are matched whole, so that only the brackets outside them count.
_TOKEN = re.compile(
    r'''"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?\'{3,5}|"(?:\\.|[^"\\])*"|\'[^\']*\'|#[^\n]*|[\[\]]''', re.DOTALL
)


def written(text: str, place: Place) -> str | None:
    """The text of the table there and of those below it, if it is written under headers."""
    return "".join(text[start:end] for start, end in _tables(text, place)).lstrip("\r\n") or None


def remove(text: str, place: Place) -> str:
    # tomlkit would take the comments above the next table along, so it gets only inline and dotted forms.
    for start, end in reversed(_tables(text, place)):
        text = text[:start] + text[end:]
    if value_at(tomllib.loads(text), place) is None:
        return text
    document = tomlkit.parse(text)
    del value_at(document, place[:-1])[place[-1]]
    return tomlkit.dumps(document)


def put(text: str, place: Place, value: Any, as_written: str | None = None) -> str:
    text = remove(text, place)
    newline = "\r\n" if "\r\n" in text else "\n"
    nested = _with_inline_leaves(value)
    for key in reversed(place):
        nested = {key: nested}
    table = as_written or tomlkit.dumps(nested).replace("\n", newline)
    ended = text if text.endswith("\n") or not text else text + newline
    appended = f"{ended}{newline if text.strip() else ''}{table}"
    with suppress(tomllib.TOMLDecodeError):  # a table that is there cannot be added to from outside
        tomllib.loads(appended)
        return appended
    document = tomlkit.parse(text)
    if isinstance(value, dict):
        members, value = value, tomlkit.inline_table()
        value.update(members)
    value_at(document, place[:-1])[place[-1]] = value
    return tomlkit.dumps(document)


def _with_inline_leaves(value: Any, depth: int = 0) -> Any:
    """Codex's rule for a tool gets a line, and not a table of its own."""
    if not isinstance(value, dict):
        return value
    if depth < 2:
        return {key: _with_inline_leaves(member, depth + 1) for key, member in value.items()}
    inline = tomlkit.inline_table()
    inline.update(value)
    return inline


def _tables(text: str, place: Place) -> list[tuple[int, int]]:
    """Each from the blank line above its header to its last line that is neither blank nor a comment."""
    headers, spans = list(_headers(text)), []
    for header, following in zip(headers, [*(later.start() for later in headers[1:]), len(text)], strict=False):
        if value_at(_parsed(header[0].rstrip()), place) is None:
            continue
        lines = text[header.start() : following].splitlines(keepends=True)
        while not lines[-1].strip() or lines[-1].lstrip().startswith("#"):
            lines.pop()
        blank = re.search(r"(?<=\n)\r?\n\Z", text[: header.start()])
        spans.append((blank.start() if blank else header.start(), header.start() + sum(map(len, lines))))
    return spans


def _headers(text: str) -> Iterator[re.Match[str]]:
    """A line in brackets is no header if it stands inside a string or an array."""
    depth = 0
    for token in _TOKEN.finditer(text):
        if token[0] == "[" and not depth and (header := _HEADER.match(text, text.rfind("\n", 0, token.start()) + 1)):
            yield header
        depth += {"[": 1, "]": -1}.get(token[0], 0)


@lru_cache(4096)
def _parsed(header: str) -> Any:
    return tomllib.loads(header)
