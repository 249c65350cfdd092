"""Answers a query or a selector within the budget, and says how to go on."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

from contextengine.calls.results.document import Document, ResultPassage
from contextengine.calls.results.json_outline import DETAILS, child_path, children, is_within, outline
from contextengine.calls.results.paths import Node
from contextengine.calls.results.patterns import TooSlow
from contextengine.calls.results.searching import Matches
from contextengine.calls.results.selectors import select, select_range
from contextengine.core.payloads import Json, compact

_LINE_END = re.compile(r"\n|[^\n]\Z")
_CHARACTERS_A_TOKEN = 8  # an upper bound, except for runs of spaces
QUERY_PAGE = 20
_WITH_CONTEXT = 5
_CONTEXT_LINES = 2
_CONTEXT_CHARACTERS = 1000


@dataclass(frozen=True)
class Excerpt:
    body: str
    note: str
    next: Json | None = None
    """The arguments that give what did not fit."""
    total: int | None = None
    """Of the matches, if all were counted."""


class Reader:
    """Gives one page of a stored result, for a query or a selector."""

    def __init__(self, document: Document, budget: int, count: Callable[[str], int], context: int | None) -> None:
        """`context` is the number of lines to show around each match."""
        self._document = document
        self._budget = budget
        self._count = count
        self._context = context
        self._characters = budget * _CHARACTERS_A_TOKEN

    def found(self, matches: Matches, offset: int, size: int) -> Excerpt:
        """A page of what a query found. Unless `context` is given, the best few have two lines of it."""
        page = matches.passages[offset : offset + size]
        if self._context is not None:
            page = [self._in_context(passage, self._context) for passage in page]
        elif self._budget >= 1000 and size == QUERY_PAGE and not self._document.is_snapshot:
            page[:_WITH_CONTEXT] = (self._in_context(passage, _CONTEXT_LINES) for passage in page[:_WITH_CONTEXT])
        exact = f" ({matches.as_typed} as typed)" if 0 < matches.as_typed < matches.total else ""
        return replace(self._page(page, offset, matches.total, f"matches{exact}, best first"), total=matches.total)

    def select(self, selector: str, offset: int) -> Excerpt:
        if passage := select_range(self._document, selector):
            return self._range(passage, by_line=selector.strip().lower().startswith("l"))
        found: Iterator[ResultPassage | Node] = select(self._document, selector)
        leading = list(islice(found, 2))
        if len(leading) == 1 and isinstance(leading[0], Node):
            return self._value(leading[0], offset)
        return self._matches(chain(leading, found), offset, "matches")

    def _range(self, passage: ResultPassage, *, by_line: bool) -> Excerpt:
        document, start, text = self._document, passage.start, passage.text
        size = len(document.text)

        def lines(end: int) -> Excerpt:
            last, wanted = document.line_at(start + end - 1), document.line_at(passage.end - 1)
            return answer(end, f"lines:{document.line_at(start)}-{last} of {document.lines}", "lines", last, wanted)

        def characters(end: int) -> Excerpt:
            return answer(end, f"chars:{start + 1}-{start + end} of {size}", "chars", start + end, passage.end)

        def answer(end: int, shown: str, unit: str, last: int, wanted: int) -> Excerpt:
            if end < len(text):
                rest = f"{unit}:{last + 1}-{wanted}"
                return Excerpt(text[:end], f"[{shown}. Cut to fit; next: {rest}]", {"select": rest})
            return Excerpt(text, f"[{shown}. {f'More from {unit}:{last + 1}-' if passage.end < size else 'The end.'}]")

        most = min(len(text), self._characters)
        ends = (
            [found.end() for found in _LINE_END.finditer(text, 0, most + 1) if found.end() <= most] if by_line else []
        )
        return self._longest(ends, lines) or self._longest(range(1, most + 1), characters) or characters(1)

    def _value(self, node: Node, offset: int) -> Excerpt:
        """The one value that a path picked: whole if it fits, and otherwise part by part."""
        value = node.value
        if not offset and is_within(value, self._characters):
            whole = Excerpt(node.text, f"[{node.path}]")
            if self._fits(whole):
                return whole
        if isinstance(value, (list, dict)):
            parts = (Node(child_path(node.path, key), child) for key, child in children(value))
            return self._matches(parts, offset, "items" if isinstance(value, list) else "keys", len(value))
        text = node.text

        def part(end: int) -> Excerpt:
            return _paged(text[offset:end], offset, end, len(text), "characters")

        ends = range(offset + 1, min(len(text), offset + self._characters) + 1)
        return self._longest(ends, part) or _nothing(offset, len(text), "characters")

    def _matches(
        self, found: Iterator[ResultPassage | Node], offset: int, noun: str, total: int | None = None
    ) -> Excerpt:
        page: list[ResultPassage] = []
        seen, room = sum(1 for _ in islice(found, offset)), self._characters
        for match in found:
            if isinstance(match, ResultPassage):
                page.append(self._in_context(match, self._context or 0))
            else:
                page.append(ResultPassage(self._json(match.value), path=match.path))
            if (room := room - len(page[-1].text) - 20) < 0:
                break
        seen += len(page)
        if total is None:
            with suppress(TooSlow):  # what was found is still worth showing
                for _ in found:
                    seen += 1
                total = seen
        answer = self._page(page, offset, total or seen, noun if total is not None else f"or more {noun}")
        return replace(answer, total=total)

    def _page(self, page: list[ResultPassage], offset: int, total: int, noun: str) -> Excerpt:
        if not page:
            return _nothing(offset, total, "matches" if "," in noun else noun)
        shown = [self._document.show(passage.clipped(self._characters)) for passage in page]

        def several(number: int) -> Excerpt:
            return _paged("\n".join(shown[:number]), offset, offset + number, total, noun)

        def clipped(characters: int) -> Excerpt:
            return _paged(self._document.show(page[0].clipped(characters)), offset, offset + 1, total, noun)

        return (
            self._longest(range(1, len(page) + 1), several)
            or self._longest(range(1, min(len(page[0].text), self._characters)), clipped)
            or _paged("…", offset, offset + 1, total, noun)
        )

    def _json(self, value: Any) -> str:
        """A value among several, in outline if it would crowd the others out."""
        if is_within(value, self._budget * 2):
            return compact(value)
        outlines = (outline(value, detail, self._budget // 2) for detail in DETAILS[2:])
        return next(filter(None, outlines), "…")

    def _in_context(self, passage: ResultPassage, lines: int) -> ResultPassage:
        """With the lines before and after, as far as they are short."""
        if passage.path or not lines:
            return passage
        text, start, end = self._document.text, passage.start, passage.end
        for _ in range(lines):
            before = text.rfind("\n", max(start - _CONTEXT_CHARACTERS, 0), max(start - 1, 0))
            if before >= 0 or start <= _CONTEXT_CHARACTERS:
                start = before + 1
            after = text.find("\n", end + 1, end + _CONTEXT_CHARACTERS)
            if after >= 0 or len(text) - end < _CONTEXT_CHARACTERS:
                end = after if after >= 0 else max(end, len(text) - text.endswith("\n"))
        return ResultPassage(text[start:end], start, focus=passage.focus + passage.start - start)

    def _longest(self, sizes: Sequence[int], answer: Callable[[int], Excerpt]) -> Excerpt | None:
        """The answer for the largest size that fits. Whichever is returned was measured."""
        if sizes and self._fits(whole := answer(sizes[-1])):
            return whole
        fitting = bisect_left(sizes, True, key=lambda size: not self._fits(answer(size)))
        return answer(sizes[fitting - 1]) if fitting else None

    def _fits(self, answer: Excerpt) -> bool:
        # Clients join the two parts in different ways, which can differ by a token or two.
        return self._count(answer.body) + self._count(answer.note) + 2 <= self._budget


def _paged(body: str, offset: int, end: int, total: int, noun: str) -> Excerpt:
    note = f"{offset + 1}-{end} of {total} {noun}"
    return (
        Excerpt(body, f"[{note}. Next: offset={end}]", {"offset": end}) if end < total else Excerpt(body, f"[{note}]")
    )


def _nothing(offset: int, total: int, noun: str) -> Excerpt:
    if total:
        return Excerpt("", f"Nothing at offset {offset}: there are {total} {noun}.")
    return Excerpt("", "No matches. Try other words, re:(?i)PATTERN, or lines:1-50.")
