"""Cuts a file into function-sized chunks. Every line belongs to exactly one."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from contextengine.retrieval.files.notebooks import cell_starts, is_notebook
from contextengine.retrieval.files.syntax import definitions, language_of, parse_for_definitions

if TYPE_CHECKING:
    from tree_sitter import Node

_WINDOW_LINES = 50
_WINDOW_CHARACTERS = 3000
_LONG_FUNCTION_LINES = 120  # past this, the functions inside it stand alone
_LONGEST_FUNCTION_CHARACTERS = 12_000
_DEEPEST = 8
_PREAMBLE_STARTS = ("#", "//", "/*", "*", "@")  # the comments and attributes above a definition
_TYPE_OR_MACRO = re.compile(r"\w[\w *&]*(?:\(.*\))?")  # in C, on a line of its own above a function's name


class Chunk(NamedTuple):
    """A range of a file's lines. They count from 1, and `end` is the last."""

    start: int
    end: int
    name: str = ""
    """What it defines or stands inside, as `Class.method`."""
    signature: int = 0
    """The line on which it defines that name, if it does."""
    function_end: int = 0
    """If what it defines is a function, the last line of that. A long one goes on in later chunks."""

    def text(self, lines: Sequence[str]) -> str:
        return "\n".join(lines[self.start - 1 : self.end])


def lines_of(text: str) -> list[str]:
    """As editors number them: unlike `splitlines`, not broken at a form feed."""
    return text.removesuffix("\n").split("\n")


def chunk(path: str, text: str) -> list[Chunk]:
    """By definition where the language has a grammar, and in windows of lines elsewhere."""
    lines = lines_of(text)
    if not is_notebook(path):
        return _chunks(path, text, lines)
    chunks = []
    for start, stop in pairwise(sorted({1, *cell_starts(lines), len(lines) + 1})):
        cell = lines[start - 1 : stop - 1]
        chunks += [_moved(piece, start - 1) for piece in _chunks(path, "\n".join(cell), cell)]
    return chunks


def _moved(piece: Chunk, by: int) -> Chunk:
    signature, function_end = (line + by if line else 0 for line in (piece.signature, piece.function_end))
    return Chunk(piece.start + by, piece.end + by, piece.name, signature, function_end)


def _chunks(path: str, text: str, lines: list[str]) -> list[Chunk]:
    whole, tree = Chunk(1, len(lines)), parse_for_definitions(path, text)
    chunks: list[Chunk] = []
    for piece in _divide(whole, tree, language_of(path), lines, 0) if tree else _windows(whole, lines):
        if chunks and not piece.signature and not piece.text(lines).strip("\n\t )]};,"):
            chunks[-1] = chunks[-1]._replace(end=piece.end)
        else:
            chunks.append(piece)
    return chunks


def _divide(span: Chunk, node: "Node", language: str | None, lines: list[str], depth: int) -> Iterator[Chunk]:
    free = span.start
    for found in definitions(node, language):
        if found.start < max(free, span.signature + 1) or not found.start <= found.end <= span.end:
            continue  # it shares a line with another
        start = found.start
        while start > max(free, span.signature + 1) and _is_preamble(lines[start - 2], language):
            start -= 1
        yield from _windows(span._replace(start=free, end=start - 1), lines)
        name = ".".join(filter(None, (span.name, found.name)))
        inner = Chunk(start, found.end, name)
        if found.name:
            inner = inner._replace(signature=found.signature, function_end=found.end if found.is_function else 0)
        if depth < _DEEPEST and (found.is_container or _is_long_with_functions(inner, found.node, language)):
            yield from _divide(inner, found.node, language, lines, depth + 1)
        elif len(inner.text(lines)) > _LONGEST_FUNCTION_CHARACTERS:
            yield from _windows(inner, lines)
        else:
            yield inner
        free = found.end + 1
    yield from _windows(span._replace(start=free), lines)


def _is_preamble(line: str, language: str | None) -> bool:
    return line.lstrip().startswith(_PREAMBLE_STARTS) or (
        language in ("c", "cpp") and bool(_TYPE_OR_MACRO.fullmatch(line))
    )


def _is_long_with_functions(span: Chunk, node: "Node", language: str | None) -> bool:
    """A closure that serves as a module or a test suite, and not a long function with a helper or two."""
    length = span.end - span.start
    return length > _LONG_FUNCTION_LINES and sum(d.end - d.start for d in definitions(node, language)) > length / 3


def _windows(span: Chunk, lines: list[str]) -> Iterator[Chunk]:
    start = span.start
    while start <= span.end:
        end, size, gap = start, len(lines[start - 1]), 0
        while end < span.end and end - start + 1 < _WINDOW_LINES and size + len(lines[end]) <= _WINDOW_CHARACTERS:
            size += len(lines[end])
            end += 1
            if not lines[end - 1].strip():
                gap = end
        if end < span.end and gap > (start + end) // 2:  # rather between paragraphs than inside one
            end = gap
        yield span._replace(start=start, end=end) if start <= span.signature <= end else Chunk(start, end, span.name)
        start = end + 1
