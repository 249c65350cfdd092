"""Cuts a document by `lines:A-B`, `chars:A-B`, `re:PATTERN` or a JSONPath. It knows no budget and no store."""

import re
from collections.abc import Iterator
from itertools import chain

from contextengine.calls.results.document import Document, ResultPassage
from contextengine.calls.results.paths import Node, find_nodes
from contextengine.calls.results.patterns import Deadline, Pattern
from contextengine.core.errors import CallRefused

_MAX_LENGTH = 2000
_RANGE = re.compile(r"(line|char)s? ?: ?(\d{1,18})(?: ?([-–:]|\.\.) ?(\d{1,18})?)?", re.IGNORECASE)
_LONGEST_WHOLE_LINE = 1000
_AROUND_A_MATCH = 150
_STRIDE = 1 << 16


def select(document: Document, selector: str) -> Iterator[ResultPassage] | Iterator[Node]:
    """What the selector picks, in order, each with its `text`. A bad or runaway selector raises `CallRefused`."""
    if len(selector) > _MAX_LENGTH:
        raise CallRefused(f"A selector has at most {_MAX_LENGTH:,} characters.")
    if passage := select_range(document, selector):
        return iter([passage])
    selector = selector.lstrip()
    if selector.startswith("re:"):
        return _matching_lines(document.text, Pattern(selector[3:], Deadline(), re.MULTILINE))
    if selector.startswith("$"):
        return _nodes(document, selector.rstrip())
    raise CallRefused("`select` takes lines:A-B, chars:A-B, re:PATTERN or a JSONPath such as $.items[0].")


def select_range(document: Document, selector: str) -> ResultPassage | None:
    """None if the selector is no range. Both kinds count from 1 and include their end; a line has its line break."""
    found = _RANGE.fullmatch(selector.strip())
    if not found:
        return None
    text, by_line = document.text, found[1].lower() == "line"
    total, noun = (document.lines, "lines") if by_line else (len(text), "characters")
    first = max(int(found[2]), 1)
    last = int(found[4]) if found[4] else total if found[3] else first
    if first > total:
        raise CallRefused(f"The range starts past the end: the result has {total} {noun}.")
    if last < first:
        raise CallRefused(f"The range ends before it starts. Count {noun} from 1 to {total}.")
    start = _after_lines(text, 0, first - 1) if by_line else first - 1
    end = _after_lines(text, start, last - first + 1) if by_line else last
    return ResultPassage(text[start:end], start)


def _after_lines(text: str, position: int, lines: int) -> int:
    while position < len(text) and (passed := text.count("\n", position, position + _STRIDE)) < lines:
        position, lines = position + _STRIDE, lines - passed
    if position >= len(text):
        return len(text)
    for _ in range(lines):
        position = text.index("\n", position) + 1
    return position


def _matching_lines(text: str, pattern: Pattern) -> Iterator[ResultPassage]:
    """Each line that matches; of a very long line, each match with what stands around it."""
    position = 0
    while position < len(text) and (found := pattern.search(text, position)):
        first, last = found
        if first == len(text) and text.endswith("\n"):
            return
        earliest = max(first - _LONGEST_WHOLE_LINE, 0)
        start = text.rfind("\n", earliest, first) + 1 or earliest
        latest = min(last + _LONGEST_WHOLE_LINE, len(text))
        end = text.find("\n", max(first, last - 1), latest)
        end = latest if end < 0 else end
        position = end + 1
        if (first - start) + (end - last) >= _LONGEST_WHOLE_LINE:
            start, end = max(start, first - _AROUND_A_MATCH), min(end, last + _AROUND_A_MATCH)
            position = last if last > first else end + 1
        yield ResultPassage(text[start:end], start, focus=first - start)


def _nodes(document: Document, path: str) -> Iterator[Node]:
    deadline, is_json = Deadline(), False
    for root in document.roots():
        is_json, nodes = True, find_nodes(path, root, deadline)
        if first := next(nodes, None):
            return chain([first], nodes)
    if not is_json:
        raise CallRefused("The result is not JSON. Use `query`, lines:A-B, chars:A-B or re:PATTERN.")
    return iter(())
