"""The previews of a web page: of HTML, its text and links, and of a snapshot, its controls with their labels."""

import re
from collections.abc import Sequence
from html.parser import HTMLParser
from itertools import accumulate, islice

from contextengine.calls.results import snapshots
from contextengine.calls.results.document import ResultPassage
from contextengine.calls.results.previews.pieces import Piece, Room, close_gaps, shortened
from contextengine.core.background import checkpoint
from contextengine.search.analyser import terms

_OPENS_HTML = re.compile(r"(?i)<!doctype html|<(?:html|head|body)[\s>]")
_TAG = re.compile(r"(?i)</(?:div|p|a|li|td|span)>")
_UNSEEN = frozenset({"script", "style", "svg", "template", "noscript"})
_SURROUNDINGS = frozenset({"nav", "header", "footer", "aside", "select"})
_HEADINGS = frozenset({"title", "h1", "h2", "h3", "h4"})
_BLOCKS = _SURROUNDINGS | _HEADINGS | {"p", "div", "li", "tr", "dt", "dd", "br", "pre", "h5", "h6", "section", "form"}
_PARSED_CHARACTERS = 2_000_000
_FED_CHARACTERS = 4000
_SNAPSHOT_NOISE = re.compile(r" ?\[(?:cursor=pointer|level=\d)\]|:$")
_REFERENCE = re.compile(r" ?\[ref=\w+\]")
_MOST_ROWS = 3000


def is_html(text: str, start: int) -> bool:
    opening = text[start : start + 5000]
    return bool(_OPENS_HTML.search(opening, 0, 500)) or (opening.lstrip()[:1] == "<" and len(_TAG.findall(opening)) > 5)


def html_pieces(text: str, start: int, end: int, room: Room) -> list[Piece]:
    """Earlier text comes first, and menus last."""
    parser = _Blocks(text[start : min(end, start + _PARSED_CHARACTERS)])
    pieces: list[Piece] = []
    seen = set()
    for first, last, words, weight in parser.blocks:
        if words not in seen:
            checkpoint()
            seen.add(words)
            wanted = len(room.need.intersection(terms(words[:300]))) if room.need else 0
            score = weight * (1 + min(wanted, 4) / 8) / (1 + len(pieces) / 400)
            shown = shortened(words, min(1500, room.tokens), len(words) * (start + last >= end))
            pieces.append(Piece([shown], score, start + first, start + last))
    if pieces and parser.size == end - start:  # a tool's own remark, such as how to get the rest, stands there
        pieces[-1].score = max(pieces[-1].score, 0.9)
    return close_gaps(pieces, 0)


class _Blocks(HTMLParser):
    """A page's blocks of text with their places, which the faster parsers do not give."""

    def __init__(self, html: str) -> None:
        super().__init__()
        self.size = len(html)
        self.blocks: list[tuple[int, int, str, float]] = []
        self._line_starts = [0, *accumulate(len(line) + 1 for line in html.split("\n"))]
        self._open: list[str] = []
        self._words: list[str] = []
        self._first = self._linked = 0
        self._link = ""
        try:
            for at in range(0, len(html), _FED_CHARACTERS):
                checkpoint()
                self.feed(html[at : at + _FED_CHARACTERS])
        except AssertionError:  # as the parser reports a malformed declaration
            self.size = 0
        self._end_block()
        if self.size and (self.rawdata or _UNSEEN.intersection(self._open)):  # it was cut off inside a tag or script
            last = html[-600:].rpartition("\n\n")[2]
            self.blocks.append((len(html) - len(last), len(html), last, 0))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = dict(attrs)
        if tag in _BLOCKS:
            self._end_block()
        if tag in _UNSEEN | _SURROUNDINGS | _HEADINGS and len(self._open) < 100:
            self._open.append(tag)
        if tag == "a" and not (href := given.get("href") or "#").startswith(("#", "javascript:")):
            self._link = href
        elif tag in ("td", "th") and self._words:
            self._words.append(" | ")
        elif tag == "meta" and given.get("name") == "description":
            self.handle_data(given.get("content") or "")
            self._end_block()

    def handle_endtag(self, tag: str) -> None:
        if tag == "a":
            self._words += [f" <{shortened(self._link, 200)}>"] if self._link and self._words else []
            self._link = ""
        elif tag in _BLOCKS:
            self._end_block()
        if tag in self._open:
            del self._open[len(self._open) - 1 - self._open[::-1].index(tag) :]

    def handle_data(self, data: str) -> None:
        if (self._words or data.strip()) and _UNSEEN.isdisjoint(self._open):
            self._first = self._first if self._words else self._place()
            self._words.append(data)
            self._linked += len(data.strip()) * bool(self._link)

    def _place(self) -> int:
        line, column = self.getpos()
        return self._line_starts[line - 1] + column

    def _end_block(self) -> None:
        if words := " ".join("".join(self._words).split()):
            weight = 1.0 if _HEADINGS.intersection(self._open) else 0.5 if self._linked > 0.25 * len(words) else 0.7
            weight *= 0.3 if _SURROUNDINGS.intersection(self._open) and "h1" not in self._open else 1
            self.blocks.append((self._first, max(self._place(), self._first + 1), words, weight))
        self._words, self._linked = [], 0


def snapshot_pieces(text: str, start: int, end: int, matches: Sequence[ResultPassage], room: Room) -> list[Piece]:
    """A row is one line, without the nodes that only group others. Controls that differ from the rest come first."""
    matched = {match.start: 1.5 - rank / 20 for rank, match in enumerate(matches)}
    pieces: list[Piece] = []
    shapes: dict[tuple[str, ...], int] = {}
    for first, last in snapshots.rows(text, start, end):
        nodes = [(snapshots.NODE.match(line), line) for line in text[first:last].split("\n")]
        shape = tuple(node["role"] if node else "" for node, _ in nodes)
        earlier = shapes[shape] = shapes.get(shape, 0) + 1
        if earlier > _MOST_ROWS and first not in matched:
            continue
        if shown := "; ".join(filter(None, (_label(node, line) for node, line in islice(nodes, 60)))):
            has_controls = not snapshots.CONTROLS.isdisjoint(shape) or shape[0] in ("heading", "")
            score = matched.get(first) or (1 if has_controls else 0.4) / (1 + earlier / 20)
            pieces.append(Piece([shortened(shown, room.tokens * 2)], score, first, last))
        elif pieces and pieces[-1].end + 1 >= first:
            pieces[-1].end = last
    return pieces


def _label(node: re.Match[str] | None, line: str) -> str:
    if not node:
        return line.strip()
    shown = _SNAPSHOT_NOISE.sub("", line.strip().removeprefix("- "))
    if node["role"] in snapshots.CONTROLS:
        return shortened(shown, 300, len(shown))
    shown = _REFERENCE.sub("", shown).partition(node["role"])[2].lstrip(": ")
    if node["role"] in snapshots.ROWS:  # its label only repeats its cells
        return shown if not line.rstrip().endswith(":") else ""
    return shortened(f"heading {shown}" if node["role"] == "heading" else shown, 200)
