"""Adds and removes an object's members in the text of a JSON file. Comments and layout elsewhere stay as they are."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from contextengine.config.files.parsing import TOKEN
from contextengine.config.layouts import Place

_NESTING = {"{": 1, "[": 1, "}": -1, "]": -1}


@dataclass
class _Member:
    key: str
    start: int
    value_start: int = 0
    end: int = 0
    comma: int | None = None


@dataclass
class _Object:
    start: int
    end: int = 0
    members: list[_Member] = field(default_factory=list)


def written(text: str, place: Place) -> str | None:
    """The text of the value there, with its comments."""
    parent, missing = _locate(text, place[:-1])
    member = None if missing else _member(parent, place[-1])
    return text[member.value_start : member.end] if member else None


def remove(text: str, place: Place) -> str:
    parent, missing = _locate(text, place[:-1])
    if missing or not (member := _member(parent, place[-1])):
        return text
    text = _without(text, parent, member)
    return remove(text, place)  # a key may be there twice


def put(text: str, place: Place, value: Any, as_written: str | None = None) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    if not any(token[0] == "{" for token in TOKEN.finditer(text)):
        text = f"{text.rstrip()}{newline if text.strip() else ''}{{}}{newline}"
    parent, missing = _locate(text, place[:-1])
    key, *inner = (*missing, place[-1])
    for name in reversed(inner):
        value, as_written = {name: value}, None
    step = _step(text)
    last = parent.members[-1] if parent.members else None
    existing = _member(parent, key)
    beside = existing or last
    indent = _indent(text, beside.start) if beside else _indent(text, parent.start) + step
    rendered = as_written or json.dumps(value, indent=step, ensure_ascii=False).replace("\n", newline + indent)
    if existing:
        return text[: existing.value_start] + rendered + text[existing.end :]
    return _appended(text, parent, f"{json.dumps(key, ensure_ascii=False)}: {rendered}", newline + indent)


def change_list(text: str, place: Place, before: list[Any], after: list[Any]) -> str:
    """Takes out and appends items, leaving the others where they are. Any other change rewrites the list."""
    kept = [item for item in before if item in after]
    if after[: len(kept)] != kept:
        return put(text, place, after)

    def located() -> _Object:
        member = _member(_locate(text, place[:-1])[0], place[-1])
        assert member
        return _object_at(text, member.value_start)

    for index in reversed([index for index, item in enumerate(before) if item not in after]):
        items = located()
        text = _without(text, items, items.members[index])
    if added := after[len(kept) :]:
        items, newline = located(), "\r\n" if "\r\n" in text else "\n"
        last = items.members[-1].start if items.members else items.start
        lead = newline + _indent(text, last) if "\n" in text[items.start : last] else " "
        if not items.members or (lead == " " and "//" in text[last : items.end]):
            lead = newline + _indent(text, items.start) + _step(text)
        text = _appended(text, items, f",{lead}".join(json.dumps(item, ensure_ascii=False) for item in added), lead)
    return text


def _step(text: str) -> str:
    return str(next(iter(re.findall(r'^([ \t]+)"', text, re.MULTILINE)), "  "))


def _appended(text: str, parent: _Object, written: str, lead: str) -> str:
    """`lead` is the space before it: a blank, or a line break and an indent."""
    last = parent.members[-1] if parent.members else None
    head = text[: parent.end].rstrip()
    gap = text[len(head) : parent.end]
    if last and last.comma is None:
        head = f"{head[: last.end]},{head[last.end :]}"
    closing = gap if "\n" in gap or lead == " " else lead.rstrip(" \t") + _indent(text, parent.start)
    return f"{head}{lead}{written}{',' if last and last.comma else ''}{closing}{text[parent.end :]}"


def _without(text: str, parent: _Object, member: _Member) -> str:
    if member.comma is not None:
        return _cut(_cut(text, member.comma, member.comma + 1), member.start, member.end)
    text = _cut(text, member.start, member.end)
    if len(parent.members) > 1 and (comma := parent.members[-2].comma):
        on_one_line = text[comma : member.start] == ", "
        text = _cut(text, comma, member.start if on_one_line else comma + 1)
    return text


def _locate(text: str, place: Place) -> tuple[_Object, Place]:
    """The deepest object on the way there, and the keys that are missing below it."""
    found = _object_at(text, next(token.start() for token in TOKEN.finditer(text) if token[0] == "{"))
    for depth, key in enumerate(place):
        member = _member(found, key)
        if member is None or text[member.value_start] != "{":
            return found, place[depth:]
        found = _object_at(text, member.value_start)
    return found, ()


def _object_at(text: str, start: int) -> _Object:
    """Or the list that starts there, whose items have no keys."""
    found, depth, is_list = _Object(start), 0, text[start] == "["
    member: _Member | None = None
    for token in TOKEN.finditer(text, start + 1):
        word = token[0]
        if token["comment"] or (word == ":" and not depth):
            continue
        if word in ("}", "]") and not depth:
            found.end = token.start()
            break
        if member is None and is_list:
            member = _Member("", token.start())
            found.members.append(member)
        if member is None:
            member = _Member(json.loads(word) if word[0] == '"' else word.strip("'"), token.start())
            found.members.append(member)
        elif word == "," and not depth:
            member.comma, member = token.start(), None
        else:
            member.value_start, member.end = member.value_start or token.start(), token.end()
            depth += _NESTING.get(word, 0)
    return found


def _member(parent: _Object, key: str) -> _Member | None:
    return next((member for member in reversed(parent.members) if member.key == key), None)


def _cut(text: str, start: int, end: int) -> str:
    """Takes the line too, if nothing else is on it."""
    head, tail = text[:start], text[end:]
    if head.rstrip(" \t").endswith("\n") and (rest := re.match(r"[ \t]*\r?\n", tail)):
        return head.rstrip(" \t") + tail[rest.end() :]
    return head + tail


def _indent(text: str, position: int) -> str:
    line = text[text.rfind("\n", 0, position) + 1 : position]
    return line[: len(line) - len(line.lstrip(" \t"))]
