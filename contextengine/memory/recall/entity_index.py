"""One entity's records as one scope may read them, held in arrays, so that a search need not read them again.

It only ranks. What is shown is always read from the store.
"""

import threading
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from contextengine.core.records import TRANSCRIPT_KINDS
from contextengine.memory.recall.graph import LinkGraph
from contextengine.search.bm25 import Integers
from contextengine.search.vectors import Vectors, unpacked
from contextengine.store.records.index import IndexRow, IndexState, TermRows
from contextengine.store.records.queries import IndexChanges, KeyVersion

_NONE: Integers = np.zeros(0, np.int64)
_COLUMNS: dict[str, type] = {
    **dict.fromkeys(("time", "expires"), np.float64),
    **dict.fromkeys(("length", "speaker", "new_terms"), np.int32),
    **dict.fromkeys(("asks", "cold", "embedded", "is_transcript", "is_note", "is_summary"), np.bool_),
}


class EntityIndex:
    """A row for each record, in the order of arrival. Hold `lock` to read or change it."""

    def __init__(self, entity: str) -> None:
        self.entity = entity
        self.lock = threading.Lock()
        self.state: IndexState | None = None
        self.ids: list[str] = []
        self.row_of: dict[str, int] = {}
        self.columns: dict[str, NDArray[Any]] = {name: np.zeros(0, kind) for name, kind in _COLUMNS.items()}
        self.in_time_order = _NONE
        self.speakers: dict[str | None, int] = {None: 0}
        self.vectors: Vectors = np.zeros((0, 0), np.float32)
        """It may have spare rows at its end. A row with no vector is zero."""
        self.versions: dict[str, KeyVersion] = {}
        """Of the records that have a key or replace another."""
        self.version_changes = 0
        self.graph = LinkGraph()
        self._postings: dict[str, list[tuple[Integers, Integers]]] = {}
        self._batches: list[tuple[int, Integers, Integers, Sequence[str]]] = [(0, _NONE, _NONE, [])]
        """The postings as they arrived: the first row, each one's row, and where each of the terms ends."""

    def update(self, changes: IndexChanges) -> None:
        """Changes that were read before those that it has already are ignored."""
        if self.state and changes.state.revision <= self.state.revision:
            return
        new = [row for row in changes.rows if row.id not in self.row_of]
        self._append(new)
        self._add_postings(changes.terms, new)
        places = [self.row_of[row.id] for row in changes.rows]
        self.columns["cold"][places] = [row.cold for row in changes.rows]
        self.columns["expires"][places] = [np.inf if row.expires is None else row.expires for row in changes.rows]
        self.columns["embedded"][places] = [row.vector is not None for row in changes.rows]
        self._set_vectors([(place, row.vector) for place, row in zip(places, changes.rows, strict=True) if row.vector])
        if changed := {v.id: v for v in changes.versions if self.versions.get(v.id) != v}:
            self.versions |= changed
            self.version_changes += 1
        links = defaultdict(list)
        for id, link in changes.links:
            links[self.row_of[id]].append(link)
        for place, drawn in links.items():
            self.graph.draw(place, drawn)
        self.state = changes.state

    def postings(self, term: str) -> tuple[Integers, Integers]:
        """The rows that have the term, and how often each has."""
        parts = self._postings.get(term) or [(_NONE, _NONE)]
        if len(parts) > 1:
            parts[:] = [(np.concatenate([rows for rows, _ in parts]), np.concatenate([times for _, times in parts]))]
        return parts[0]

    def terms(self, row: int) -> list[str]:
        """Those that the row has."""
        _, rows, ends, terms = self._batches[bisect_right(self._batches, row, key=lambda batch: batch[0]) - 1]
        return [terms[at] for at in np.searchsorted(ends, np.flatnonzero(rows == row), "right")]

    def rows(self, ids: Iterable[str]) -> list[int]:
        return [self.row_of[id] for id in ids if id in self.row_of]

    def _append(self, new: Sequence[IndexRow]) -> None:
        if not new:
            return
        self.row_of |= {row.id: place for place, row in enumerate(new, len(self.ids))}
        self.ids += [row.id for row in new]
        values: dict[str, list[Any]] = {
            "time": [row.time for row in new],
            "length": [row.length for row in new],
            "asks": [row.asks for row in new],
            "speaker": [self.speakers.setdefault(row.speaker, len(self.speakers)) for row in new],
            "is_transcript": [row.kind in TRANSCRIPT_KINDS for row in new],
            "is_note": [row.kind in ("note", "event") and not row.speaker for row in new],
            "is_summary": [row.kind == "summary" for row in new],
        }
        for name, kind in _COLUMNS.items():
            self.columns[name] = np.concatenate([self.columns[name], np.array(values.get(name, [0] * len(new)), kind)])
        self.in_time_order = np.argsort(self.columns["time"], kind="stable")

    def _add_postings(self, found: TermRows, new: Sequence[IndexRow]) -> None:
        """`new` is in the order of `seq`. Postings of other records, such as hidden ones, are dropped."""
        if not new or not found.terms:
            return
        seqs = np.array([row.seq for row in new])
        places = np.searchsorted(seqs, found.seqs).clip(max=len(new) - 1)
        kept = seqs[places] == found.seqs
        rows, times = places[kept] + len(self.ids) - len(new), found.times[kept]
        ends = np.cumsum(kept)[np.cumsum(found.sizes) - 1].tolist()
        self._batches.append((len(self.ids) - len(new), rows, np.array(ends), found.terms))
        firsts = []
        for term, start, end in zip(found.terms, [0, *ends], ends, strict=False):
            if start < end:
                if term not in self._postings:
                    firsts.append(rows[start] if end - start == 1 else rows[start:end].min())
                self._postings.setdefault(term, []).append((rows[start:end], times[start:end]))
        np.add.at(self.columns["new_terms"], firsts, 1)

    def _set_vectors(self, given: Sequence[tuple[int, bytes]]) -> None:
        size = len(given[0][1]) // 2 if given else self.vectors.shape[1]
        if len(self.vectors) < len(self.ids) or size != self.vectors.shape[1]:
            grown = np.zeros((len(self.ids) * 9 // 8 + 8, size), np.float32)
            grown[: len(self.vectors), : self.vectors.shape[1]] = self.vectors
            self.vectors = grown
        if given:
            self.vectors[[place for place, _ in given]] = unpacked([vector for _, vector in given])
