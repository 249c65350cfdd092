"""One file as it goes into a prompt: whole, as chosen functions, or as an outline."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from contextengine.core.payloads import Json
from contextengine.core.redaction import MASK
from contextengine.packing.forms import clip
from contextengine.retrieval.files.chunking import Chunk, lines_of
from contextengine.retrieval.files.masking import Masker, without_keys
from contextengine.retrieval.files.notebooks import cell_starts, is_notebook

_OUTLINE_WIDTH = 120
_MASKED = f"@@ secrets masked: {MASK} is not in the file"


class Part(NamedTuple):
    path: str
    text: str
    form: str
    lines: list[list[int]]
    """The ranges that are shown in full."""
    masked: bool = False
    """Whether a secret in it was masked."""
    cells: list[int] | None = None
    """Of a notebook, whose lines mean nothing in its file: the cells that are shown, in whole or in part."""

    def as_json(self) -> Json:
        return {name: value for name, value in self._asdict().items() if value is not None}


class FileRenderer:
    """Renders one file's chunks, with secrets masked."""

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.lines = lines_of(without_keys(text))
        self._written = lines_of(text) if MASK in text else []
        self._masker = Masker(path, self.lines)
        self._shown: dict[Chunk, str] = {}
        self._cells = cell_starts(self.lines) if is_notebook(path) else {}
        self._cell_lines = list(self._cells)

    def citation(self, chunks: Sequence[Chunk]) -> str:
        first, last = chunks[0].start, chunks[-1].end
        return f"{self.path}:{self._range(first, last)}" if self._cells else f"{self.path}:{first}-{last}"

    def heading(self, form: str) -> str:
        return f"==> {self.path} <==" if form == "whole" else f"==> {self.path} ({form}) <=="

    def unabridged(self) -> str:
        """For measuring only: it is not redacted."""
        return "\n".join([self.heading("whole"), *self.lines, ""])

    def body(self, chunk: Chunk) -> str:
        if chunk not in self._shown:
            self._shown[chunk] = self._masker.masked(chunk.start, chunk.end)
        return self._shown[chunk]

    def excerpt(self, adjacent: Sequence[Chunk]) -> str:
        inside = f" in {adjacent[0].name}" if adjacent[0].name else ""
        return "\n".join([f"@@ {self._range(adjacent[0].start, adjacent[-1].end)}{inside}", *map(self.body, adjacent)])

    def part(self, chunks: Sequence[Chunk], outlined: Sequence[Chunk] = ()) -> Part:
        """The `outlined` chunks, unless they are among the others, are shown by one line each."""
        rows = self._rows([chunk for chunk in outlined if chunk not in chunks])
        if not chunks:
            return self._part("outline", rows, [])
        runs: list[list[Chunk]] = []
        for chunk in sorted(chunks):
            if runs and runs[-1][-1].end + 1 == chunk.start:
                runs[-1].append(chunk)
            else:
                runs.append([chunk])
        ranges = [[run[0].start, run[-1].end] for run in runs]
        if ranges == [[1, len(self.lines)]]:
            return self._part("whole", list(map(self.body, runs[0])), ranges)
        sections = [*map(self.excerpt, runs), *(["@@ outline", *rows] if rows else [])]
        return self._part("excerpts", sections, ranges)

    def _part(self, form: str, sections: list[str], ranges: list[list[int]]) -> Part:
        """Says if anything is masked, so that an agent does not write the mask back."""
        marked = (line for section in sections if MASK in section for line in section.split("\n") if MASK in line)
        masked = any(line not in self._written for line in marked)
        lines = [self.heading(form), *sections, *([_MASKED] if masked else []), ""]
        if not self._cells:
            return Part(self.path, "\n".join(lines), form, ranges, masked)
        cells = {self._in_cell(line)[0] for start, end in ranges for line in range(start, end + 1)}
        return Part(self.path, "\n".join(lines), form, [], masked, sorted(cells))

    def _in_cell(self, line: int) -> tuple[int, int]:
        """The cell, and the line within it."""
        mark = self._cell_lines[max(bisect_right(self._cell_lines, line) - 1, 0)]
        return self._cells[mark], max(line - mark, 1)

    def _range(self, start: int, end: int) -> str:
        if not self._cells:
            return f"lines {start}-{end}"
        (cell, first), (last_cell, last) = self._in_cell(start), self._in_cell(end)
        if cell == last_cell:
            return f"cell {cell} lines {first}-{last}"
        return f"cell {cell} line {first} to cell {last_cell} line {last}"

    def _rows(self, chunks: Sequence[Chunk]) -> list[str]:
        """Each chunk's signature, or else its first line."""
        rows = []
        for chunk in sorted(chunks):
            numbered = enumerate(self.body(chunk).split("\n"), chunk.start)
            number, line = next((row for row in numbered if row[0] >= chunk.signature and row[1].strip()), (0, ""))
            if line:
                place = "cell {} line {}".format(*self._in_cell(number)) if self._cells else number
                rows.append(f"{place}: {line[: len(line) - len(line.lstrip())][:16]}{clip(line, _OUTLINE_WIDTH)}")
        return rows
