"""The preview of data: its outline, its lists of records as tables, and the rows that stand out."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from contextengine.calls.results.document import ResultPassage
from contextengine.calls.results.json_outline import DETAILS, Detail, child_path, children, is_within, outline
from contextengine.calls.results.previews.pieces import Piece, Room
from contextengine.calls.results.previews.salience import Salience
from contextengine.calls.results.previews.tables import MOST_ROWS, table_forms
from contextengine.calls.results.previews.trouble import MENTIONS

_FEWEST_ROWS = 4
_MOST_TABLES = 3
_SEARCHED_KEYS = 50
_SEARCHED_DEPTH = 6
_CHARACTERS_A_TOKEN = 4
_MOST_ODD = 10
_LONG_LISTS = [Detail(size, size, 200, 4) for size in (800, 400, 200, 100, 50)]  # such as of paths


def value_pieces(
    value: Any, passages: Iterator[ResultPassage], matches: Sequence[ResultPassage], room: Room
) -> list[Piece]:
    found: list[tuple[str, list[Any]]] = []
    rest = _without_tables("$", value, found, room.tokens * _CHARACTERS_A_TOKEN // 8, 0)
    pieces, complete = [], bool(found)
    if not found or found[0][0] != "$":
        pieces.append(outline_piece("$", rest, room.tokens // 4 if found else room.tokens, priority=2 if found else 1))
    for path, rows in found:
        share = room._replace(tokens=room.tokens // len(found))
        forms, fits = table_forms(path, rows[:MOST_ROWS], len(rows), share)
        complete &= fits
        pieces.append(Piece(forms, 1, priority=1))
        if not is_within(rows[0], 200):
            pieces.append(outline_piece(f"{path}[0]", rows[0], share.tokens // 4, priority=0))
    salience = Salience(passages)
    troubled = [kind.first for kind in salience.troubled(_MOST_ODD) if kind.trouble >= MENTIONS]
    odd = [] if complete else salience.rare(_MOST_ODD)
    for some, most_telling in (
        (matches, 1 if complete else 2),
        (troubled, 2 * (not complete)),
        (odd, 3 * salience.repetitive),
    ):
        for rank, passage in enumerate(some):
            forms = [f"{passage.path}: {passage.clipped(size).text}" for size in (1000, 240, 100)]
            if not any(piece.forms[0] == forms[0] for piece in pieces):
                pieces.append(
                    Piece(forms, 0.9 - rank / 100, priority=2 * (rank < most_telling and rank < room.tokens / 400))
                )
    return pieces


def outline_piece(path: str, value: Any, tokens: int, *, priority: int) -> Piece:
    outlines = (outline(value, detail, max(tokens * _CHARACTERS_A_TOKEN, 200)) for detail in (*_LONG_LISTS, *DETAILS))
    longest_first = sorted(filter(None, outlines), key=len, reverse=True)
    return Piece([f"{path}: {text}" for text in longest_first], 0.5, priority=priority)


def _without_tables(path: str, value: Any, found: list[tuple[str, list[Any]]], least: int, depth: int) -> Any:
    """The value with a note in place of each large list of records. Those are added to `found`."""
    if not isinstance(value, (list, dict)) or is_within(value, least) or len(found) == _MOST_TABLES:
        return value
    if rows := _rows(value):
        found.append((path if isinstance(value, list) else f"{path}.*", rows))
        return f"… {len(rows):,} rows, below"
    if depth == _SEARCHED_DEPTH or len(value) > _SEARCHED_KEYS:
        return value
    parts = {
        key: _without_tables(child_path(path, key), child, found, least, depth + 1) for key, child in children(value)
    }
    return parts if isinstance(value, dict) else list(parts.values())


def _rows(value: list[Any] | dict[str, Any]) -> list[Any]:
    """Its records, if it is a list of them or an object that has one under each id."""
    sample = [child for _, child in islice(children(value), 50)]
    if len(sample) < _FEWEST_ROWS or not any(all(isinstance(row, kind) for row in sample) for kind in (dict, list)):
        return []
    if isinstance(value, list):
        return value
    alike = isinstance(sample[0], dict) and sum(row.keys() == sample[0].keys() for row in sample) > len(sample) / 2
    return [{"(key)": key, **row} for key, row in value.items() if isinstance(row, dict)] if alike else []
