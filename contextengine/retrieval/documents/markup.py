"""Cuts HTML into passages: what a reader sees of the page's own content, under its headings."""

import re
from collections.abc import Iterator

from selectolax.lexbor import LexborHTMLParser, LexborNode

from contextengine.packing.forms import clip
from contextengine.retrieval.documents.prose import HEADING_CHARACTERS, Headings, text_passages
from contextengine.store.documents.passages import Passage

_NOT_CONTENT = frozenset({"script", "style", "template", "svg", "nav", "iframe", "select", "noscript"})
_NOT_CONTENT_ROLES = frozenset({"navigation", "banner", "contentinfo", "search"})
_HEADINGS = {f"h{level}": level for level in range(1, 7)}
_SEPARATORS = {
    **dict.fromkeys(("p", "pre", "table", "ul", "ol", "dl", "blockquote", "section", "article", "figure"), "\n\n"),
    **dict.fromkeys(("div", "li", "tr", "dt", "dd", "br", "hr", "summary", "caption", "header", "footer"), "\n"),
    **dict.fromkeys(("aside", "details", "figcaption", "address", "form", "button", "label"), "\n"),
}
_CELL = " | "
_LONGEST_GAP = 200
_MERGED_COLUMNS = 20
_REPEATED_CHARACTERS = 40
_SPACE = re.compile(r"\s+")


def as_declared(page: bytes) -> bytes:
    """In UTF-8, if its `<meta>` names another encoding."""
    return LexborHTMLParser(page, encoding=True).raw_html


def html_passages(html: str) -> Iterator[Passage]:
    page = LexborHTMLParser(html)
    title = page.css_first("head > title")
    bare = title.text() if title else ""
    outline = Headings(bare)
    main = page.css_first("main, [role=main]")
    # An empty one is a placeholder that a script fills, and what can be read stands around it.
    root = main if main and any(_content(main)) else page.body
    parts: list[str] = []
    level = 0
    for part in [*(_content(root) if root else ()), (0, "")]:
        if isinstance(part, str):
            parts.append(part)
            continue
        text = "".join(parts).strip()
        if len(bare) > HEADING_CHARACTERS or not (text or part[0] > level):  # or no passage would show all of it
            text = f"{' '.join(bare.split())}\n\n{text}"
        yield from text_passages(text, str(outline), None, tables=True)
        outline.enter(*part)
        parts, (level, bare) = [], part


def _content(root: LexborNode) -> Iterator[str | tuple[int, str]]:
    """Text, and headings with their levels. It keeps its own stack, since pages nest deeper than Python does."""
    waiting: list[LexborNode | str] = [root]
    gap = "\n\n"  # what is owed before the next text
    marker = ""  # likewise, for an item of a list
    markers: dict[int, str] = {}
    while waiting:
        node = waiting.pop()
        if node is _CELL:
            gap = (gap[:_LONGEST_GAP].rstrip(" ") + _CELL).replace("\n ", "\n")  # an empty cell keeps its column
        elif isinstance(node, str):
            gap = gap.rstrip("| ") if "\n" in node else gap
            gap = max(gap, node, key=lambda mark: (mark.count("\n"), len(mark)))
        elif node.is_text_node or node.tag == "pre":
            if node.is_text_node:
                text = _SPACE.sub(" ", node.text())
                before, after = " " * text.startswith(" "), " " * text.endswith(" ")
            else:
                text, before, after = node.text(), "\n\n", "\n\n"
            if text.strip():
                yield (gap if len(gap) >= len(before) else before) + marker + text.strip()
                gap, marker = after, ""
            else:
                gap = gap or before
        elif not node.is_element_node or _is_furniture(node):
            continue
        elif node.tag in _HEADINGS:
            yield _HEADINGS[node.tag], node.text().strip().rstrip("¶#")
            marker = ""
        else:
            children = list(node.iter(include_text=True))
            if node.tag in ("thead", "tbody", "tfoot"):
                _unmerge(children)
            if node.tag in ("ol", "ul"):
                markers |= _markers(node, children)
            elif node.tag == "li" and node.text().strip():
                marker = markers.pop(node.mem_id, "")
            separator = _separator(node)
            waiting += [_CELL if node.tag in ("td", "th") else separator, *reversed(children), separator]


def _unmerge(rows: list[LexborNode]) -> None:
    """Puts in the cells that a merged one covers, so that those after it stay in their columns."""
    above: dict[int, tuple[int, str]] = {}  # by column: the row before which the merged cell ends, and its text
    for number, row in enumerate(row for row in rows if row.tag == "tr"):
        column = covered = 0
        for cell in [cell for cell in row.iter() if cell.tag in ("td", "th")]:
            before = [""] * covered
            while above.get(column, (0,))[0] > number:
                before.append(above[column][1])
                column += 1
            if before:
                cell.insert_before(_CELL.join([*before, ""]))
            covered = max(min(_span(cell, "colspan"), _MERGED_COLUMNS - column) - 1, 0)
            if (end := number + _span(cell, "rowspan")) > number + 1 and column < _MERGED_COLUMNS:
                above |= dict.fromkeys(range(column + 1, column + 1 + covered), (end, ""))
                above[column] = (end, clip(cell.text(separator=" "), _REPEATED_CHARACTERS))
            column += 1 + covered


def _span(cell: LexborNode, name: str) -> int:
    written = cell.attributes.get(name) or ""
    return int(written[:4]) if written.isdecimal() else 1


def _separator(node: LexborNode) -> str:
    """A row of a table stays on one line, and a list has no blank lines."""
    parent = node.parent.tag if node.parent else None
    if node.tag == "p" and parent in ("td", "th"):
        return " "
    return "\n" if node.tag in ("ul", "ol") and parent == "li" else _SEPARATORS.get(node.tag or "", "")


def _markers(listing: LexborNode, children: list[LexborNode]) -> dict[int, str]:
    start = listing.attributes.get("start") or ""
    items = enumerate((child for child in children if child.tag == "li"), int(start[:9]) if start.isdecimal() else 1)
    indent = "  " if listing.parent and listing.parent.tag == "li" else ""
    return {item.mem_id: f"{indent}{number}. " if listing.tag == "ol" else f"{indent}- " for number, item in items}


def _is_furniture(node: LexborNode) -> bool:
    around_the_page = node.tag == "footer" and node.parent is not None and node.parent.tag == "body"
    return around_the_page or node.tag in _NOT_CONTENT or node.attributes.get("role") in _NOT_CONTENT_ROLES
