"""One vector for each tool, from three views of it: its description, its name, and its rarer words one by one."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from contextengine.core.tools import Tool
from contextengine.models.embedder import Vectors, unit
from contextengine.routing.index.tool_index import ToolIndex, ToolVectors, yielding_gil
from contextengine.search.analyser import keywords, spaced

_NAME_WEIGHT = 0.5
_WORDS_WEIGHT = 0.6
_WORDS_CHARACTERS = 200
_DESCRIPTION_CHARACTERS = 2000


class Views:
    def __init__(self, tools: Sequence[Tool]) -> None:
        self._views = [_views(tool) for tool in yielding_gil(tools)]
        self._spread = Counter(word for _, _, words in self._views for word in words)
        # Descriptions first: with those alone, ranking is nearly at its best.
        self.descriptions = list(dict.fromkeys(description for description, _, _ in self._views))
        self.details = list(dict.fromkeys([*(name for _, name, _ in self._views), *self._spread]))

    def tool_vectors(self, vectors: Mapping[str, Vectors]) -> ToolVectors | None:
        """From whichever of the texts have vectors so far."""
        if not vectors:
            return None
        nothing = np.zeros_like(next(iter(vectors.values())))
        embedded = [word for word in self._spread if word in vectors]
        common = sum((vectors[word] for word in yielding_gil(embedded)), nothing) / max(len(embedded), 1)
        weighted = {
            word: unit(np.subtract(vectors[word], common)) * math.log1p(len(self._views) / self._spread[word])
            for word in yielding_gil(embedded)
        }
        rows = np.zeros((len(self._views), len(nothing)), dtype=np.float32)
        for row, (description, name, words) in zip(rows, yielding_gil(self._views), strict=True):
            if description in vectors:
                bag = unit(sum((weighted[word] for word in words if word in weighted), nothing))
                row[:] = unit(vectors[description] + _NAME_WEIGHT * vectors.get(name, nothing) + _WORDS_WEIGHT * bag)
        return _if_enough(rows)


def carried_over(old: ToolIndex, tools: Sequence[Tool]) -> ToolVectors | None:
    """The old index's vectors for the tools that are still there, to rank by until the new ones are made."""
    if old.tool_vectors is None:
        return None
    rows = np.zeros((len(tools), old.tool_vectors.vectors.shape[1]), dtype=np.float32)
    for row, tool in zip(rows, tools, strict=True):
        position = old.positions.get((tool.server, tool.original))
        if position is not None and old.tools[position].description == tool.description:
            row[:] = old.tool_vectors.vectors[position]
    return _if_enough(rows)


def _if_enough(rows: Vectors) -> ToolVectors | None:
    known = np.asarray(rows.any(axis=1))
    return ToolVectors(rows, known) if 0 < len(known) <= 2 * known.sum() else None


def _views(tool: Tool) -> tuple[str, str, list[str]]:
    server, name, description = spaced(tool.server), spaced(tool.original), tool.description[:_DESCRIPTION_CHARACTERS]
    return f"{server}: {name}. {description}", name, keywords(f"{server} {name} {description[:_WORDS_CHARACTERS]}")
