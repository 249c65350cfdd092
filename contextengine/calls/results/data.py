"""Finds the data in a result's text: JSON, rows printed as Python literals, or CSV."""

import ast
import csv
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from pydantic_core import from_json

from contextengine.core.background import checkpoint
from contextengine.core.payloads import too_deep

_MAY_OPEN = re.compile(r"^[ \t\ufeff]*+(?=[\[{])", re.MULTILINE)
_SPACE = re.compile(r"\s*")
_OPENINGS_TRIED = 20
_OPENS_LITERAL_ROWS = re.compile(r"\[\s*(?:\{\s*'|\(|\[\s*['\d])|\{\s*'")
# A text that is never closed ends with its line, so that it is not scanned again from each quote inside it.
_TEXT = r"""'(?:[^'\\\n]|\\.)*+'?|"(?:[^"\\\n]|\\.)*+"?"""
_NOT_JSON = re.compile(
    rf"(?P<text>{_TEXT})|(?P<word>\b(?:True|False|None)\b|[()]|,(?=\s*[)\]]))"
    rf"|\bb(?:{_TEXT})|(?<![\w.])[A-Za-z_][\w.]*+\([^()\n]*+\)|-?\b(?:inf|nan)\b"
)
_IN_JSON = {"True": "true", "False": "false", "None": "null", "(": "[", ")": "]", ",": ""}
_LINE = re.compile(r"[^\n]+\n?|\n")
_COLUMN_NAME = re.compile(r"(?:[^\W\d]|[#_])[^\n{}=]{0,63}|(?:19|20)\d\d[\w -]{0,10}|")
_CSV_ROWS_CHECKED = 50
_LONGEST_HEADER = 20_000
_lenient, _strict = json.JSONDecoder(strict=False), json.JSONDecoder()


@dataclass(frozen=True)
class ResultSection:
    """A stretch of the text, with its value if it is data."""

    start: int
    end: int
    value: Any = None
    by_line: bool = True
    """Prose and JSON Lines are searched as they stand."""
    cut_off: bool = False
    """The tool gave only the start of the JSON, and `value` holds that much."""


def find_data(text: str) -> ResultSection | None:
    """The value, or row of values, that makes up most of the text. It may have a sentence or a fence around it."""
    end = 0
    for opening in islice(_MAY_OPEN.finditer(text), _OPENINGS_TRIED):
        first, half = opening.end(), len(text.strip()) // 2
        if first < end:
            continue
        values, end = _values_from(text, first)
        cut_off = False
        if not values and _OPENS_LITERAL_ROWS.match(text, first):
            values, end = _literal_from(text, first)
        if not values and len(text) - first > half:
            (values, end), cut_off = _start_of_value(text, first), True
        if end - first > half and not too_deep(values):
            several = len(values) > 1
            one_a_line = several and text.count("\n", first, end) < 2 * len(values)
            return ResultSection(opening.start(), end, values if several else values[0], one_a_line, cut_off)
    return None


def csv_rows(text: str) -> Iterator[dict[str, str]] | None:
    """The rows under their column names, if the text is a table with a header. A later row may raise ValueError."""
    for delimiter in ",\t;|" if "\n" in text[:_LONGEST_HEADER] else ():
        rows = _fields(text, delimiter)
        try:
            names, *sample = list(islice(rows, _CSV_ROWS_CHECKED)) or [[]]
        except ValueError:
            continue
        is_header = len(names) > 1 and all(map(_COLUMN_NAME.fullmatch, names)) and not names[0][:1].isdigit()
        names = [name or f"column {number}" for number, name in enumerate(names, 1)]
        is_header = is_header and len(set(names)) == len(names)
        # A first row that comes again, apart from its numbers, is a log's line and no header.
        if is_header and len(sample) > 1 and all(len(row) == len(names) and row[0] != names[0] for row in sample):
            return (dict(zip(names, row, strict=True)) for row in chain(sample, rows))
    return None


def _fields(text: str, delimiter: str) -> Iterator[list[str]]:
    try:
        lines = (line[0] for line in _LINE.finditer(text, text.startswith("\ufeff")))
        # Between tabs a quote is mostly just a character, and one that opened a field would swallow rows.
        quoting: Any = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
        for row in csv.reader(lines, delimiter=delimiter, quoting=quoting, strict=True):
            checkpoint()
            if row:
                yield row
    except csv.Error as error:
        raise ValueError(error) from None


def _values_from(text: str, end: int) -> tuple[list[Any], int]:
    values: list[Any] = []
    while (gap := _SPACE.match(text, end)) and text.startswith(("{", "["), gap.end()):
        checkpoint()
        try:
            value, end = _lenient.raw_decode(text, gap.end())
        except (ValueError, RecursionError):
            break
        values.append(value)
    return values, end


def _literal_from(text: str, start: int) -> tuple[list[Any], int]:
    """Rewritten as JSON, since `ast.literal_eval` on the whole would take a hundred times its size in memory."""

    def as_json(token: re.Match[str]) -> str:
        checkpoint()
        if token["word"]:
            return _IN_JSON[token[0]]
        if token["text"]:
            return json.dumps(ast.literal_eval(token[0]) if "\\" in token[0] else token[0][1:-1])
        return json.dumps(token[0])  # such as Decimal('1.5')

    end = text.rfind("]" if text[start] == "[" else "}") + 1
    try:
        return [_lenient.decode(_NOT_JSON.sub(as_json, text[start:end]))], end
    except (ValueError, SyntaxError, RecursionError):
        return [], start


def _start_of_value(text: str, start: int) -> tuple[list[Any], int]:
    """JSON that a tool has cut off, as far as it goes."""
    try:
        try:
            end = _strict.raw_decode(text, start)[1]
        except json.JSONDecodeError as error:
            end = len(text) if error.msg.startswith("Unterminated") else error.pos
        value = from_json(text[start:end], allow_partial="trailing-strings")
    except (ValueError, RecursionError, TypeError):
        return [], start
    return ([value], end) if value else ([], start)
