"""The records that one search ranks: those of its entities that are in force, each entity's in time order."""

import time
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from contextengine.memory.recall.entity_index import EntityIndex
from contextengine.search.bm25 import Integers, Postings
from contextengine.search.fusion import Scores
from contextengine.search.vectors import Vectors, cosines

Mask = NDArray[np.bool_]


class Searched:
    """Rows are numbered from 0 across the entities. The indexes must stay locked while it is in use."""

    def __init__(self, indexes: Sequence[EntityIndex], admits: Callable[[EntityIndex], Mask]) -> None:
        self._parts: list[tuple[EntityIndex, Integers, Integers]] = []
        self.size = 0
        for index in indexes:
            admitted = admits(index) & (index.columns["expires"] > time.time())
            chosen = index.in_time_order[admitted[index.in_time_order]]
            numbers = np.full(len(index.ids), -1)
            numbers[chosen] = np.arange(self.size, self.size + len(chosen))
            self._parts.append((index, chosen, numbers))
            self.size += len(chosen)
        self._columns: dict[str, NDArray[Any]] = {}

    def __getitem__(self, name: str) -> NDArray[Any]:
        """One of the indexes' columns."""
        if name not in self._columns:
            self._columns[name] = np.concatenate([index.columns[name][chosen] for index, chosen, _ in self._parts])
        return self._columns[name]

    @cached_property
    def entities(self) -> Integers:
        """Each row's entity, numbered."""
        return np.repeat(np.arange(len(self._parts)), [len(chosen) for _, chosen, _ in self._parts])

    def id(self, row: int) -> str:
        index, own = self._place(row)
        return index.ids[own]

    def terms(self, row: int) -> list[str]:
        index, own = self._place(row)
        return index.terms(own)

    def admitted(self) -> list[tuple[EntityIndex, Mask]]:
        return [(index, numbers >= 0) for index, _, numbers in self._parts]

    def spoken_by(self, speakers: Collection[str]) -> Mask:
        codes = ([index.speakers[name] for name in speakers if name in index.speakers] for index, *_ in self._parts)
        parts = zip(self._parts, codes, strict=True)
        return np.concatenate([np.isin(index.columns["speaker"][chosen], some) for (index, chosen, _), some in parts])

    @cached_property
    def speakers(self) -> list[str]:
        names = set()
        for index, chosen, _ in self._parts:
            if len(index.speakers) > 1:
                present = np.bincount(index.columns["speaker"][chosen], minlength=len(index.speakers))
                names |= {name for name, code in index.speakers.items() if name and present[code]}
        return sorted(names)

    def postings(self, terms: Sequence[str]) -> Postings:
        """A term's number is its place among these."""
        found = [(np.zeros(0, np.int64),) * 3]
        for number, term in enumerate(terms):
            for index, _, numbers in self._parts:
                own, times = index.postings(term)
                if not len(own):
                    continue
                kept = (rows := numbers[own]) >= 0
                found.append((np.full(np.count_nonzero(kept), number), rows[kept], times[kept]))
        return Postings(*map(np.concatenate, zip(*found, strict=True)))

    def cosines(self, probe: Vectors) -> Scores:
        """0 for a row that has no vector."""

        def of(index: EntityIndex, chosen: Integers) -> Scores:
            fits = index.vectors.shape[1] == len(probe)
            return (
                cosines(probe, index.vectors[: len(index.ids)])[chosen] if fits else np.zeros(len(chosen), np.float32)
            )

        return np.where(self["embedded"], np.concatenate([of(index, chosen) for index, chosen, _ in self._parts]), 0)

    def vectors(self, rows: Sequence[int]) -> Vectors:
        """Of rows that have one."""
        return np.stack([index.vectors[own] for index, own in map(self._place, rows)])

    def _place(self, row: int) -> tuple[EntityIndex, int]:
        for index, chosen, _ in self._parts:
            if row < len(chosen):
                return index, int(chosen[row])
            row -= len(chosen)
        raise IndexError(row)
