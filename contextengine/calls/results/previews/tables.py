"""Records as a compact table. All rows with the fields that identify them come before a few rows with all fields."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from contextengine.calls.results.json_outline import child_path, children
from contextengine.calls.results.previews.pieces import Room, shortened
from contextengine.core.background import checkpoint
from contextengine.core.payloads import compact
from contextengine.search.analyser import spaced, terms

MOST_ROWS = 2500
"""No preview has room for more."""

_IDS = frozenset({"id", "key", "number", "sku", "uid", "uuid", "code", "address"})
_NAMES = frozenset({"name", "title", "label", "subject", "login", "email", "path", "filename", "value"})
_TELLING = frozenset(
    {"status", "state", "type", "date", "time", "at", "created", "price", "total", "amount", "count", "url"}
)
_MOST_COLUMNS = 200
_DEEPEST = 5
_ITEMS_OF_A_LIST = 4
_CELL_CHARACTERS = 120
_TELLING_ID = 6  # characters
_MOST_EXCEPTIONS = 3
_SAMPLE_ROWS = (30, 10, 3, 1)
_NEEDS_ESCAPE = re.compile(r"[|\r\n]")


@dataclass
class _Column:
    name: str
    cells: list[str]
    worth: float = 0
    tokens: float = 0
    """For each row."""
    identifies: bool = False


def table_forms(path: str, rows: Sequence[Any], total: int, room: Room) -> tuple[list[str], bool]:
    """From the widest table to a sample of rows; and whether all rows fit. `rows` are the first of `total`."""
    columns, notes = _informative(_columns(rows), complete=len(rows) == total)
    keys, others = _ranked(columns, room)

    def table(shown: Sequence[_Column], size: int, *, brief: bool = False) -> str:
        names = {column.name for column in shown}
        ordered = [column for column in columns if column.name in names]
        place = f"{path}, {size:,}" if path.endswith("*") else f"{path}[0:{size}]"
        lines = [f"{place} of {total:,} rows:", "|".join(column.name for column in ordered)]
        lines += map("|".join, islice(zip(*(column.cells for column in ordered), strict=True), size))
        left_out = ", ".join(column.name for column in others if column.name not in names)
        more = [f"Other fields: {left_out}"] * bool(left_out) + notes
        return "\n".join(
            [*filter(None, lines), *(shortened(note, room.tokens // (8 if brief else 3)) for note in more)]
        )

    def widest(size: int, tokens: float) -> list[_Column]:
        shown = list(keys)
        for column in others:
            if sum(c.tokens * size + len(c.name) / 3 for c in (*shown, column)) <= tokens:
                shown.append(column)
        return shown

    forms = []
    # A name alone says more than an id alone, and a short id, such as a row's number, says nothing.
    alone = [key for key in reversed(keys) if key.identifies and max(map(len, key.cells)) >= _TELLING_ID][:1]
    least = sum(key.tokens for key in alone or keys)
    if fits := len(rows) == total and least * total <= room.tokens:
        shares = [share / 20 for share in (18, 17, 15, 13, 11, 9, 6, 3, 0)]
        forms = [table(widest(total, room.tokens * share), total) for share in shares]
        forms += [table(shown, total, brief=True) for shown in (keys, alone or keys)]
        fits = room.count(forms[-1]) <= room.tokens * 0.9
    many = int(room.tokens * 0.6 / max(sum(key.tokens for key in keys), 1))
    for size in (min(size, len(rows)) for size in (*[many] * (many > max(total / 4, 30)), *_SAMPLE_ROWS)):
        forms.append(table(widest(size, room.tokens * min(0.5, size / 8)), size, brief=size < 10))
    return list(dict.fromkeys(forms)), fits


def _columns(rows: Sequence[Any]) -> list[_Column]:
    columns: dict[str, _Column] = {}
    for number, row in enumerate(rows):
        checkpoint()
        for name, cell in islice(_cells("", row, 0), _MOST_COLUMNS):
            if name not in columns and len(columns) < _MOST_COLUMNS:
                columns[name] = _Column(name.removeprefix("."), [""] * len(rows))
            if name in columns:
                columns[name].cells[number] = cell
    return list(columns.values())


def _cells(path: str, value: Any, depth: int) -> Iterator[tuple[str, str]]:
    """Nested fields get their path as a name."""
    if isinstance(value, str) and value.startswith('{"') and len(value) < 100_000:
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    is_record = isinstance(value, dict) or (isinstance(value, list) and (not depth or dict in map(type, value[:1])))
    if is_record and value and depth < _DEEPEST:
        most = _ITEMS_OF_A_LIST if isinstance(value, list) and depth else None
        for key, child in islice(children(value), most):
            yield from _cells(child_path(path, key), child, depth + 1)
        if most and len(value) > most:
            yield f"{path} (items)", str(len(value))
    elif isinstance(value, str):
        yield (
            path,
            _NEEDS_ESCAPE.sub(lambda found: "\\|" if found[0] == "|" else " ", shortened(value, _CELL_CHARACTERS)),
        )
    else:
        yield path, shortened(compact(value[:50] if isinstance(value, list) else value), _CELL_CHARACTERS)


def _informative(columns: list[_Column], *, complete: bool) -> tuple[list[_Column], list[str]]:
    """The columns that vary, and notes that stand for the others: those that hardly do, and copies."""
    kept: dict[tuple[str, ...], _Column] = {}
    same, empty, copies = [], [], []
    for column in columns:
        [(usual, times)] = Counter(column.cells).most_common(1)
        odd = len(column.cells) - times
        if not complete:  # what the rows that were not read hold is not known
            kept[(column.name,)] = column
        elif not odd and usual in ("", "null", "[]", "{}"):
            empty.append(column.name)
        elif usual and odd <= min(_MOST_EXCEPTIONS, len(column.cells) // 20):
            but = ", ".join(f"[{at}] {cell or 'none'}" for at, cell in enumerate(column.cells) if cell != usual)
            same.append((-odd, len(usual), f"{column.name}={usual}" + f" (but {but})" * bool(odd)))
        elif (original := kept.setdefault(tuple(column.cells), column)) is not column:
            copies.append(f"{column.name}={original.name}")
    notes = {"In every row": [text for *_, text in sorted(same)], "Equal fields": copies, "Always empty": empty}
    return list(kept.values()), [f"{label}: {', '.join(items)}" for label, items in notes.items() if items]


def _ranked(columns: list[_Column], room: Room) -> tuple[list[_Column], list[_Column]]:
    """The two columns that come first, which are the id and the name if there are such; and the rest, best first."""
    best: dict[frozenset[str], tuple[float, int]] = {}
    for at, column in enumerate(columns):
        sample = column.cells[:: len(column.cells) // 20 + 1]
        column.tokens = room.count("|".join(sample)) / len(sample) + 0.3
        words = spaced(re.sub(r"\W+", ".", column.name.rpartition(".")[2])).lower().split() or [""]
        filled = sum(cell not in ("", "null") for cell in column.cells) / len(column.cells)
        depth = 0.8 ** (column.name.count(".") + column.name.count("["))
        distinct = len(set(column.cells)) / len(column.cells)
        for names in (_IDS, _NAMES):
            fit = distinct * depth * (1 if len(words) == 1 else 0.7)
            if words[-1] in names and distinct > 0.1 * filled and fit > best.get(names, (0, 0))[0]:
                best[names] = fit, at
        wanted = room.need.intersection(terms(" ".join(words)))
        weight = 1 + 2 * len(wanted) / len(words) + (not (_TELLING | _NAMES | _IDS).isdisjoint(words))
        column.worth = weight * filled * depth * (1 + distinct) / column.tokens**0.5
    unique = (at for at, column in enumerate(columns) if len(set(column.cells)) > 0.9 * len(column.cells))
    places = [best[names][1] for names in (_IDS, _NAMES) if names in best] or list(islice(unique, 2))
    keys = [columns[at] for at in places]
    others = [column for at, column in enumerate(columns) if at not in places]
    for column in others:  # such as an address that is made from the id
        if any(len(key.cells[0]) > 3 and key.cells[0] in column.cells[0] for key in keys):
            column.worth /= 3
    others.sort(key=lambda column: -column.worth)
    for key in keys:
        key.identifies = True
    return [*keys, *others][:2], [*keys, *others][2:]
