"""One file as it goes into a prompt: whole, as chosen functions, or as an outline."""

from collections.abc import Sequence
from typing import NamedTuple

from contextengine.packing.forms import clip
from contextengine.retrieval.files.chunking import Chunk, lines_of
from contextengine.retrieval.files.masking import Masker, without_keys

_OUTLINE_WIDTH = 120


class Part(NamedTuple):
    path: str
    text: str
    form: str
    lines: list[list[int]]
    """The ranges that are shown in full."""


class FileRenderer:
    """Renders one file's chunks, with secrets masked."""

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.lines = lines_of(without_keys(text))
        self._masker = Masker(path, self.lines)
        self._shown: dict[Chunk, str] = {}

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
        return "\n".join([f"@@ lines {adjacent[0].start}-{adjacent[-1].end}{inside}", *map(self.body, adjacent)])

    def part(self, chunks: Sequence[Chunk], outlined: Sequence[Chunk] = ()) -> Part:
        """The `outlined` chunks, unless they are among the others, are shown by one line each."""
        rows = self._rows([chunk for chunk in outlined if chunk not in chunks])
        if not chunks:
            return Part(self.path, "\n".join([self.heading("outline"), *rows, ""]), "outline", [])
        runs: list[list[Chunk]] = []
        for chunk in sorted(chunks):
            if runs and runs[-1][-1].end + 1 == chunk.start:
                runs[-1].append(chunk)
            else:
                runs.append([chunk])
        ranges = [[run[0].start, run[-1].end] for run in runs]
        if ranges == [[1, len(self.lines)]]:
            return Part(self.path, "\n".join([self.heading("whole"), *map(self.body, runs[0]), ""]), "whole", ranges)
        sections = [*map(self.excerpt, runs), *(["@@ outline", *rows] if rows else [])]
        return Part(self.path, "\n".join([self.heading("excerpts"), *sections, ""]), "excerpts", ranges)

    def _rows(self, chunks: Sequence[Chunk]) -> list[str]:
        """Each chunk's signature, or else its first line."""
        rows = []
        for chunk in sorted(chunks):
            numbered = enumerate(self.body(chunk).split("\n"), chunk.start)
            number, line = next((row for row in numbered if row[0] >= chunk.signature and row[1].strip()), (0, ""))
            if line:
                rows.append(f"{number}: {line[: len(line) - len(line.lstrip())][:16]}{clip(line, _OUTLINE_WIDTH)}")
        return rows
