"""A browser's page snapshot: an indented tree of roles and labels, whose controls have references."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from contextengine.core.background import checkpoint

# As Playwright writes a node, and as Chrome DevTools does.
NODE = re.compile(r"(?P<indent> *)(?:- '?|uid=\S+ )(?P<role>/?[A-Za-z]+)")
CONTROLS = frozenset(
    {"button", "link", "textbox", "searchbox", "checkbox", "radio", "combobox", "listbox", "option", "switch"}
    | {"slider", "spinbutton", "tab", "menuitem", "menuitemcheckbox", "menuitemradio", "treeitem"}
)
_REFERENCE = re.compile(r"^ *(?:- .*\[ref=\w+\]|uid=\S+ \w)", re.MULTILINE)
_LINE = re.compile(r"[^\n]+")
ROWS = frozenset({"row", "listitem", "article"})
_ENDS_A_ROW = frozenset({"button", "textbox", "searchbox", "combobox", "slider", "spinbutton"})
_ROW_CHARACTERS = 2000


class _Node(NamedTuple):
    start: int
    end: int
    indent: int
    role: str


def is_snapshot(text: str) -> bool:
    return len(_REFERENCE.findall(text, 0, 6000)) >= 5


def rows(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The start and end of each row: a small subtree, or a label with the controls that follow it."""
    group: list[_Node] = []
    for unit, is_row in _subtrees(text, start, end):
        if group:
            roles = [node.role for node in group]
            is_complete = roles[-1] in _ENDS_A_ROW and unit.role not in _ENDS_A_ROW
            comes_round = unit.role == roles[0] and not CONTROLS.isdisjoint(roles)
            starts_anew = is_row or is_complete or comes_round or (unit.role == "heading" and roles != ["img"])
            if starts_anew or unit.indent != group[0].indent or unit.end - group[0].start > _ROW_CHARACTERS:
                yield group[0].start, group[-1].end
                group = []
        if is_row:
            yield unit.start, unit.end
        else:
            group.append(unit)
    if group:
        yield group[0].start, group[-1].end


def _subtrees(text: str, position: int, end: int) -> Iterator[tuple[_Node, bool]]:
    """Each largest subtree that is small enough, and whether it is a row by itself. Of a larger one, its first line."""
    while line := _LINE.search(text, position, end):
        checkpoint()
        node = NODE.match(line[0])
        indent, role = (len(node["indent"]), node["role"]) if node else (0, "")
        last, inner = line.end(), []
        for below in _LINE.finditer(text, line.end(), end) if node else ():
            if not below[0].startswith(" " * (indent + 1)):
                break
            last = below.end()
            inner += [found["role"]] if (found := NODE.match(below[0])) else []
            if last - line.start() > _ROW_CHARACTERS:
                last, inner = line.end(), []
                break
        if role not in ROWS and sum(name in ROWS for name in inner) > 1:
            last, inner = line.end(), []
        holds_controls = role not in CONTROLS | {"heading"} and len(inner) > 1 and not CONTROLS.isdisjoint(inner)
        yield _Node(line.start(), last, indent, role), holds_controls or (role in ROWS and bool(inner))
        position = last
