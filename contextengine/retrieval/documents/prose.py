"""Cuts plain text and Markdown into passages that keep their headings and line numbers."""

import re
from collections.abc import Iterator
from itertools import takewhile

from markdown_it import MarkdownIt

from contextengine.packing.forms import clip
from contextengine.retrieval.documents.asides import shown_and_prose
from contextengine.store.documents.passages import Passage

PASSAGE_CHARACTERS = 1800
HEADING_CHARACTERS = 100
_BREAKS = ("\n\n", ".\n", ". ", "。", "\n", " ")
_ROW = re.compile(r"[ \t]*[-|] |[^\n]* \| |\|")  # of a table or a list
_FRONT_MATTER = re.compile(r"(---|\+\+\+)[ \t]*\n(?=[\w#\"'])(.*?)\n(?:\1|\.\.\.)[ \t]*(?:\n|\Z)", re.DOTALL)
_TITLE = re.compile(r"^title ?[:=] *(.+)", re.MULTILINE | re.IGNORECASE)
_FIELD = re.compile(r"^[\w\"'-]+ ?[:=]", re.MULTILINE)
_markdown = MarkdownIt("commonmark").disable(["inline", "reference"])


class Headings:
    """The headings above the place that is being read."""

    def __init__(self, title: str = "") -> None:
        self._open: dict[int, str] = {}
        self.enter(0, title)

    def enter(self, level: int, heading: str) -> None:
        self._open = {above: text for above, text in self._open.items() if above < level}
        self._open[level] = clip(heading, HEADING_CHARACTERS)

    def __str__(self) -> str:
        return " > ".join(dict.fromkeys(filter(None, self._open.values())))


def pieces(text: str, size: int) -> Iterator[tuple[int, str]]:
    """Stretches of at most this size with their offsets, cut at the strongest break, and with no crumb at the end."""
    start = 0
    while start < len(text):
        left = len(text) - start
        piece = text[start : start + (size if left <= size else min(size, left * 2 // 3))]
        if len(piece) < left:
            cuts = (at + len(mark) for mark in _BREAKS if (at := piece.rfind(mark, len(piece) // 2)) >= 0)
            cut = next(cuts, len(piece))
            line = piece.rfind("\n", 0, cut) + 1
            piece = piece[: line if line > len(piece) // 4 and _ROW.match(piece, line) else cut]
        if piece.strip():
            body = piece.lstrip("\n")
            yield start + len(piece) - len(body), body.rstrip()
        start += len(piece)


def text_passages(text: str, heading: str = "", line: int | None = 1, *, tables: bool = False) -> Iterator[Passage]:
    """`line` is where the text starts in its file, if it stands there as it is.

    With `tables`, a passage that starts inside a table is given the table's first row, which names its columns.
    """
    counted, columns = 0, ""
    for start, piece in pieces(text, PASSAGE_CHARACTERS):
        rows = piece.split("\n")
        continues = columns and "|" in rows[0] and not text.endswith("\n\n", 0, start)
        body = f"{columns}\n{piece}" if continues else piece
        if tables:
            table = list(takewhile(lambda row: "|" in row, reversed(body.split("\n"))))
            columns = table[-1] if table and len(table[-1]) <= PASSAGE_CHARACTERS // 4 else ""
        if line is None:
            yield Passage(heading, body)
        else:
            line, counted = line + text.count("\n", counted, start), start
            yield Passage(heading, body, line, line + len(rows) - 1)


def markdown_passages(text: str) -> Iterator[Passage]:
    outline, skipped = Headings(), 0
    if (front := _FRONT_MATTER.match(text)) and (fields := len(_FIELD.findall(front[2]))):
        text, skipped = text[front.end() :], front[0].count("\n")
        if title := _TITLE.search(front[2]):
            outline = Headings(title[1].strip("\"' "))
        if fields > bool(title) or len(front[2]) > HEADING_CHARACTERS or not text.strip():
            yield from text_passages(front[2], str(outline), 2)
    shown, prose = shown_and_prose(text)
    lines, tokens = [""] * skipped + shown.split("\n"), _markdown.parse(prose)
    headings = [
        (int(token.tag[1]), tokens[number + 1].content, token.map[0] + skipped, token.map[1] + skipped)
        for number, token in enumerate(tokens)
        if token.type == "heading_open" and token.level == 0 and token.map
    ]
    start = body = skipped
    level = 0
    for next_level, heading, next_start, next_body in [*headings, (0, "", len(lines), 0)]:
        # A heading with nothing under it is carried by its subsections, if it has any and they can show all of it.
        is_long = sum(map(len, lines[start:body])) > HEADING_CHARACTERS
        if next_level <= level or is_long or any(line.strip() for line in lines[body:next_start]):
            yield from text_passages("\n".join(lines[start:next_start]), str(outline), start + 1, tables=True)
        outline.enter(next_level, heading)
        level, start, body = next_level, next_start, next_body
