"""A result as something to read: one text, the JSON in it, and its passages."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from contextengine.calls.results.values import child_path, children, is_within
from contextengine.core.payloads import Json, as_object, compact, too_deep

PASSAGE_CHARACTERS = 1000
# A line or, of a longer one, a piece that ends between words if it can.
_PIECE = re.compile(
    rf"[^\n]{{1,{PASSAGE_CHARACTERS}}}+(?![^\n])"
    rf"|[^\n]{{500,{PASSAGE_CHARACTERS - 1}}}[ ,]|[^\n]{{{PASSAGE_CHARACTERS}}}"
)
_MAY_OPEN_JSON = re.compile(r"^[ \t\ufeff]*+(?=[\[{])", re.MULTILINE)
_SPACE = re.compile(r"\s*")
_OPENINGS_TRIED = 20
_NUMBERS_TOGETHER = 40
_decoder = json.JSONDecoder(strict=False)


class ResultPassage(NamedTuple):
    """Part of a document: at `start` in its text, or at `path` in its JSON."""

    text: str
    start: int = 0
    path: str = ""
    focus: int = 0
    """Where in the passage the reason for showing it stands."""

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    def clipped(self, characters: int) -> "ResultPassage":
        """At most so many characters, around the focus."""
        first = max(0, min(self.focus - characters // 3, len(self.text) - characters))
        text = self.text[first : first + characters]
        if self.path:
            before, after = "…" if first else "", "…" if first + characters < len(self.text) else ""
            return self._replace(text=before + text + after)
        return ResultPassage(text, self.start + first, focus=self.focus - first)


@dataclass(frozen=True)
class ResultSection:
    """A stretch of the text, with its value if it is JSON."""

    start: int
    end: int
    value: Any = None
    by_line: bool = True
    """Prose and JSON Lines are best shown as they are."""


class Document:
    """The text of a result, split into sections of prose and of JSON."""

    def __init__(self, text: str, structured: str | None = None) -> None:
        self.text = text
        self.structured = structured
        """The JSON of `structuredContent`."""
        self._counted = (0, 1)

    @classmethod
    def of(cls, result: Json) -> "Document":
        """The text parts, then `structuredContent` if it says anything that they do not."""
        text, value = joined_text(result), result.get("structuredContent")
        if value is None:
            return cls(text)
        plain = cls(text, compact(value))
        inner = next(iter(value.values())) if isinstance(value, dict) and len(value) == 1 else value
        said = (text, *(section.value for section in plain.sections))
        if value in said or (inner is not None and inner in said):
            return plain
        return cls(f"{text}\n{plain.structured}" if text else compact(value), plain.structured)

    @cached_property
    def sections(self) -> list[ResultSection]:
        end, last = len(self.text), []
        if self.structured and self.text.endswith(self.structured):
            end -= len(self.structured)
            value = json.loads(self.structured)
            last = [ResultSection(end, len(self.text), value, by_line=not isinstance(value, (dict, list)))]
        found = _json_in(self.text[:end])
        parts = (
            [ResultSection(0, found.start), found, ResultSection(found.end, end)] if found else [ResultSection(0, end)]
        )
        return [part for part in parts + last if not _SPACE.fullmatch(self.text, part.start, part.end)]

    def roots(self) -> Iterator[Any]:
        """What `$` may stand for, the likeliest first."""
        yield from (section.value for section in self.sections if section.value is not None)
        if self.structured and not self.text.endswith(self.structured):
            yield json.loads(self.structured)

    def passages(self, section: ResultSection) -> Iterator[ResultPassage]:
        if section.by_line:
            return (
                ResultPassage(piece[0], piece.start())
                for piece in _PIECE.finditer(self.text, section.start, section.end)
            )
        return _value_passages("$", section.value)

    @cached_property
    def lines(self) -> int:
        return self.text.count("\n") + (not self.text.endswith("\n"))

    def line_at(self, offset: int) -> int:
        """Counts on from the place last asked about, which is usually near."""
        known, line = self._counted
        line += self.text.count("\n", known, offset) - self.text.count("\n", offset, known)
        self._counted = (offset, line)
        return line

    def address(self, start: int, end: int) -> str:
        """The selector for a stretch of the text."""
        text = self.text
        if text[start - 1 : start] not in ("", "\n") or not (end == len(text) or "\n" in text[end - 1 : end + 1]):
            return f"chars:{start + 1}-{end}"
        first, last = self.line_at(start), self.line_at(max(start, end - 1))
        return f"lines:{first}-{last}"

    def show(self, passage: ResultPassage) -> str:
        """The passage behind the selector that leads to it."""
        if passage.path:
            return f"{passage.path}: {passage.text}"
        gap = "\n" if "\n" in passage.text else " "
        return f"[{self.address(passage.start, passage.end)}]{gap}{passage.text}"


def text_of(part: Any) -> str | None:
    """What a text part or an embedded text resource says."""
    holder = as_object(part)
    text = (as_object(holder.get("resource")) if holder.get("type") == "resource" else holder).get("text")
    return text if isinstance(text, str) and holder.get("type") in ("text", "resource") else None


def parts_of(result: Json) -> list[Any]:
    content = result.get("content")
    return content if isinstance(content, list) else []


def joined_text(result: Json) -> str:
    return "\n".join(text for part in parts_of(result) if (text := text_of(part)) is not None)


def _json_in(text: str) -> ResultSection | None:
    """The value, or row of values, that makes up most of the text. It may have a sentence or a fence around it."""
    end = 0
    for opening in islice(_MAY_OPEN_JSON.finditer(text), _OPENINGS_TRIED):
        if opening.end() < end:
            continue
        values, end = _values_from(text, opening.end())
        if end - opening.end() > len(text.strip()) // 2 and not too_deep(values):
            several = len(values) > 1
            one_a_line = several and text.count("\n", opening.end(), end) < 2 * len(values)
            return ResultSection(opening.start(), end, values if several else values[0], by_line=one_a_line)
    return None


def _values_from(text: str, end: int) -> tuple[list[Any], int]:
    values: list[Any] = []
    while (gap := _SPACE.match(text, end)) and text.startswith(("{", "["), gap.end()):
        try:
            value, end = _decoder.raw_decode(text, gap.end())
        except (ValueError, RecursionError):
            break
        values.append(value)
    return values, end


def _value_passages(path: str, value: Any) -> Iterator[ResultPassage]:
    """A value that is small, whole; a larger one part by part, with an object's small fields kept together."""
    if is_within(value, PASSAGE_CHARACTERS) or not isinstance(value, (str, list, dict)):
        yield ResultPassage(compact(value), path=path)
    elif isinstance(value, str):
        yield from (ResultPassage(piece[0], path=path) for piece in _PIECE.finditer(value))
    elif isinstance(value, list) and all(isinstance(item, (int, float)) for item in value):
        for first in range(0, len(value), _NUMBERS_TOGETHER):
            numbers = value[first : first + _NUMBERS_TOGETHER]
            yield ResultPassage(compact(numbers), path=f"{path}[{first}:{first + len(numbers)}]")
    else:
        fields: Json = {}
        for key, child in children(value):
            if isinstance(key, int) or isinstance(child, (list, dict)) or not is_within(child, 100):
                yield from _value_passages(child_path(path, key), child)
                continue
            fields[key] = child
            if len(fields) == 10:
                yield ResultPassage(compact(fields), path=path)
                fields = {}
        if fields:
            yield ResultPassage(compact(fields), path=path)
