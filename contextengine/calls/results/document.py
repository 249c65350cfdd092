"""A result as something to read: one text, the data in it, and its passages."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from contextengine.calls.results import snapshots
from contextengine.calls.results.data import ResultSection, csv_rows, find_data
from contextengine.calls.results.json_outline import child_path, children, is_within
from contextengine.core.background import checkpoint
from contextengine.core.payloads import Json, as_object, compact

PASSAGE_CHARACTERS = 1000
# A line or, of a longer one, a piece that ends between words if it can.
PIECE = re.compile(
    rf"[^\n]{{1,{PASSAGE_CHARACTERS}}}+(?![^\n])"
    rf"|[^\n]{{500,{PASSAGE_CHARACTERS - 1}}}[ ,]|[^\n]{{{PASSAGE_CHARACTERS}}}"
)
COLOUR_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\(?[A-Z=>])")
_SPACE = re.compile(r"\s*")
_OPENS_DATA = re.compile(r"[\[{]")
_TINY_ITEMS_TOGETHER = 40
_MANY_ITEMS = 10_000
_MANY_CONTAINERS = 200_000
_LEAST_CHARACTERS_A_CONTAINER = 24
_MOST_WRAPPINGS = 3
_WORDS_AROUND_DATA = 500  # characters, such as a sentence and a code fence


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


class Document:
    """The text of a result, split into sections of prose and of data."""

    def __init__(self, text: str, structured: str | None = None, *, held_at: tuple[str, ...] = ()) -> None:
        self.text = text
        self.structured = structured
        """The JSON of `structuredContent`."""
        self.held_at = held_at
        """For a text that is a string in another document's JSON: its path in each, from the outermost in."""
        self._counted = (0, 1)

    @classmethod
    def of(cls, result: Json) -> "Document":
        """The text parts, then `structuredContent` if it says anything that they do not."""
        text, value = joined_text(result), result.get("structuredContent")
        if value is None:
            return cls(text)
        if only_repeats(value, result):
            return cls(text, compact(value))
        structured = compact(value)
        return cls(f"{text}\n{structured}" if text else structured, structured)

    @cached_property
    def sections(self) -> list[ResultSection]:
        end, last = len(self.text), []
        if self.structured and self.text.endswith(self.structured):
            end -= len(self.structured)
            value = None if _is_dense(self.structured) else json.loads(self.structured)
            last = [ResultSection(end, len(self.text), value, by_line=not isinstance(value, (dict, list)))]
        found = None if _is_dense(self.text[:end]) else find_data(self.text[:end])
        parts = (
            [ResultSection(0, found.start), found, ResultSection(found.end, end)] if found else [ResultSection(0, end)]
        )
        return [part for part in parts + last if not _SPACE.fullmatch(self.text, part.start, part.end)]

    @cached_property
    def wrapped(self) -> "tuple[ResultSection, Document] | None":
        """The string that makes up most of the JSON, such as a log or more JSON, as a document; and its section."""
        for section in self.sections if len(self.held_at) < _MOST_WRAPPINGS else ():
            if not section.by_line and (found := _long_string("$", section.value, len(self.text) // 2, 3)):
                return section, Document(found[1], held_at=(*self.held_at, found[0]))
        return None

    @property
    def holds_data(self) -> bool:
        """Whether a JSONPath has something to work on."""
        return any(s.value is not None for s in self.sections) or _is_dense(self.text) or bool(csv_rows(self.text))

    def roots(self) -> Iterator[Any]:
        """What `$` may stand for, the likeliest first."""
        yield from (section.value for section in self.sections if section.value is not None)
        if _is_dense(self.text) and (found := find_data(self.text)):
            yield found.value
        if self.structured:
            yield json.loads(self.structured)
        if self.wrapped:
            yield from self.wrapped[1].roots()
        if table := self._table():
            yield table

    def whole(self) -> Any:
        """For a program: parsed if it is all data, and otherwise the text."""
        if self.structured and self.text.endswith(self.structured) and 2 * len(self.structured) > len(self.text):
            return json.loads(self.structured)
        if (found := find_data(self.text)) and not found.cut_off:
            around = self.text[: found.start] + self.text[found.end :]
            if len(around) <= _WORDS_AROUND_DATA and not _OPENS_DATA.search(around):
                return found.value
        return self._table() or self.text

    def passages(self, section: ResultSection) -> Iterator[ResultPassage]:
        """The parts that a search finds: lines, a snapshot's rows, or small values."""
        if not section.by_line:
            yield from self._value_passages("$", section.value)
        elif self.is_snapshot:
            for start, end in snapshots.rows(self.text, section.start, section.end):
                yield ResultPassage(self.text[start:end], start)
        else:
            for piece in PIECE.finditer(self.text, section.start, section.end):
                yield ResultPassage(piece[0], piece.start())

    @cached_property
    def is_snapshot(self) -> bool:
        return snapshots.is_snapshot(self.text)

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
        if self.held_at:
            return self.held_at[0] + (f" offset {start}" if len(self.held_at) == 1 else "")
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

    def _table(self) -> list[dict[str, str]]:
        with suppress(ValueError):
            return list(csv_rows(self.text) or ())
        return []

    def _value_passages(self, path: str, value: Any) -> Iterator[ResultPassage]:
        """A value that is small, whole; a larger one part by part, with an object's small fields kept together."""
        checkpoint()
        if is_within(value, PASSAGE_CHARACTERS) or not isinstance(value, (str, list, dict)):
            yield ResultPassage(compact(value), path=path)
        elif isinstance(value, str):
            inner = self.wrapped[1] if self.wrapped and self.wrapped[1].text is value else Document(value)
            for section in inner.sections if inner.held_at else [ResultSection(0, len(value))]:
                for part in inner.passages(section):
                    place = inner.address(part.start, part.end) if inner.held_at else f"{path} offset {part.start}"
                    yield ResultPassage(part.text, path=part.path or place)
        elif isinstance(value, list) and _holds_tiny_items(value):
            for first in range(0, len(value), _TINY_ITEMS_TOGETHER):
                items = value[first : first + _TINY_ITEMS_TOGETHER]
                yield ResultPassage(compact(items), path=f"{path}[{first}:{first + len(items)}]")
        else:
            fields: Json = {}
            for key, child in children(value):
                if isinstance(key, int) or isinstance(child, (list, dict)) or not is_within(child, 100):
                    yield from self._value_passages(child_path(path, key), child)
                    continue
                fields[key] = child
                if len(fields) == 10:
                    yield ResultPassage(compact(fields), path=path)
                    fields = {}
            if fields:
                yield ResultPassage(compact(fields), path=path)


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


def only_repeats(structured: Any, result: Json) -> bool:
    """Whether `structuredContent` says nothing that the text parts do not, as servers' libraries make it."""
    text = joined_text(result)
    inner = next(iter(structured.values())) if isinstance(structured, dict) and len(structured) == 1 else structured
    if inner in (text, parts_of(result), [text_of(part) for part in parts_of(result)]):
        return True
    found = None if _is_dense(text) else find_data(text)
    return found is not None and (found.value in (structured, inner) or [found.value] == inner)


def _is_dense(text: str) -> bool:
    """Made of so many tiny arrays or objects that parsing would take fifty times its size. It is read as text."""
    most = max(_MANY_CONTAINERS, len(text) // _LEAST_CHARACTERS_A_CONTAINER)
    return text.count("[") + text.count("{") > most


def _holds_tiny_items(items: list[Any]) -> bool:
    sample = items[:: len(items) // 100 + 1]
    if len(items) > _MANY_ITEMS:
        return is_within(sample, 20 * len(sample))
    return all(isinstance(item, (int, float)) for item in items)


def _long_string(path: str, value: Any, least: int, depth: int) -> tuple[str, str] | None:
    if isinstance(value, str):
        return (path, value) if len(value) > max(least, PASSAGE_CHARACTERS) else None
    if not depth or not isinstance(value, (list, dict)) or len(value) > 30:
        return None
    found = (_long_string(child_path(path, key), child, least, depth - 1) for key, child in children(value))
    return next(filter(None, found), None)
