"""A repository's index: its chunks, their terms, and which file imports which.

It knows a term only by its hash, so it holds no text of a file but the names that it defines.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import accumulate, chain
from string import punctuation
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from contextengine.retrieval.files.chunking import Chunk
from contextengine.search.analyser import terms
from contextengine.search.bm25 import Integers, Postings

# A term's field is the first character of what is hashed.
TEXT, NAME, PATH, DEFINES = "t", "n", "p", "d"

_BREAKS = bytes.maketrans(punctuation.replace("_", "").encode(), b" " * (len(punctuation) - 1))
_COMPOUND = re.compile(r"_*[A-Za-z0-9]+(?:_+[A-Za-z0-9]+)+_*")
_REMEMBERED_WORDS = 300_000
# The columns of `Index.files` and of `Index.chunks`.
SIZE, CHANGED, ROLE, CHUNKS = range(4)
START, END, SIGNATURE, FUNCTION_END, LENGTH, POSTINGS = range(6)

_LISTS = ("paths", "imports", "names")


def key(field: str, term: str) -> int:
    return crc32((field + term).encode("utf-8", "replace"))


class Vocabulary(dict[bytes, tuple[int, ...]]):
    """A cache from words to the hashes of their terms. Code repeats itself, so this makes indexing much faster."""

    def __init__(self, field: str) -> None:
        self._field = field

    def keys_in(self, text: str) -> Iterator[int]:
        words: Iterable[bytes] = text.encode("utf-8", "replace").translate(_BREAKS).split()
        return chain.from_iterable(map(self.__getitem__, words))

    def __missing__(self, word: bytes) -> tuple[int, ...]:
        written = word.decode()
        if "_" not in written:
            keys = tuple([key(self._field, term) for term in terms(written)])
        else:  # its pieces have mostly been seen before
            pieces = word.split(b"_")
            if _COMPOUND.fullmatch(written):  # `set_group_by` as a whole, and the same as `setGroupBy`
                pieces.append(b"".join(pieces).lower())
            keys = tuple(chain.from_iterable(map(self.__getitem__, pieces)))
        if len(self) > _REMEMBERED_WORDS:
            self.clear()
        self[word] = keys
        return keys


class IndexedFile(NamedTuple):
    """One file's part of an index. A file that turned out binary or generated has no chunks."""

    path: str
    row: Sequence[int]
    imports: str
    names: list[str]
    chunks: Integers
    terms: NDArray[np.uint32]
    counts: NDArray[np.uint16]


@dataclass
class Index:
    """The index as flat arrays, in the order of files and then chunks, so that one file's part can be replaced."""

    paths: list[str]
    files: Integers
    imports: list[str]
    names: list[str]
    chunks: Integers
    terms: NDArray[np.uint32]
    counts: NDArray[np.uint16]
    edges: Integers
    """Pairs of an importing file and an imported one."""

    @classmethod
    def of(cls, indexed: Sequence[IndexedFile], edges: Sequence[tuple[int, int]]) -> "Index":
        return cls(
            paths=[entry.path for entry in indexed],
            files=np.array([entry.row for entry in indexed], np.int64).reshape(-1, 4),
            imports=[entry.imports for entry in indexed],
            names=list(chain.from_iterable(entry.names for entry in indexed)),
            chunks=np.concatenate([np.empty((0, 6), np.int64), *(entry.chunks for entry in indexed)]),
            terms=np.concatenate([np.empty(0, np.uint32), *(entry.terms for entry in indexed)]),
            counts=np.concatenate([np.empty(0, np.uint16), *(entry.counts for entry in indexed)]),
            edges=np.array(edges, np.int64).reshape(-1, 2),
        )

    @classmethod
    def joined(cls, by_prefix: dict[str, "Index"]) -> "Index":
        """Several repositories as one, so that a term's idf is judged over all of them."""
        if list(by_prefix) == [""]:
            return by_prefix[""]
        indexed: list[IndexedFile] = []
        edges: list[tuple[int, int]] = []
        for prefix, index in by_prefix.items():
            edges += (index.edges + len(indexed)).tolist()
            indexed += (index.file(file)._replace(path=prefix + path) for file, path in enumerate(index.paths))
        return cls.of(indexed, edges)

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any]) -> "Index":
        return cls(**arrays | {name: arrays[name].tobytes().decode().split("\0")[:-1] for name in _LISTS})

    def to_arrays(self) -> dict[str, Any]:
        texts = {name: "\0".join([*getattr(self, name), ""]).encode() for name in _LISTS}
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return arrays | {name: np.frombuffer(text, np.uint8) for name, text in texts.items()}

    @cached_property
    def owners(self) -> Integers:
        """Each chunk's file."""
        return np.repeat(np.arange(len(self.paths)), self.files[:, CHUNKS])

    def chunks_of(self, file: int) -> range:
        return range(self._first_chunks[file], self._first_chunks[file + 1])

    def chunks_between(self, file: int, start: int, end: int) -> tuple[int, ...]:
        """Those that hold any of these lines, or the file's last if it has grown since it was indexed."""
        numbers = self.chunks_of(file)
        starts = self.chunks[numbers.start : numbers.stop, START]
        first, last = (starts.searchsorted([start, end], "right") - 1).tolist()
        return tuple(numbers[first : last + 1])

    def chunk(self, number: int) -> Chunk:
        start, end, signature, function_end = self.chunks[number, :LENGTH].tolist()
        return Chunk(start, end, self.names[number], signature, function_end)

    def file(self, file: int) -> IndexedFile:
        chunks = slice(self._first_chunks[file], self._first_chunks[file + 1])
        postings = slice(self._first_postings[chunks.start], self._first_postings[chunks.stop])
        described = self.paths[file], self.files[file].tolist(), self.imports[file], self.names[chunks]
        return IndexedFile(*described, self.chunks[chunks], self.terms[postings], self.counts[postings])

    def postings(self, *queries: Sequence[int]) -> list[Postings]:
        """For each query, by chunk, with a term numbered by its place in that query."""
        maybe = np.zeros(1 << 16, bool)  # one pass over the low halves of the hashes leaves few to compare in full
        maybe[np.array(list(chain(*queries)), np.uint32).astype(np.uint16)] = True
        places = np.flatnonzero(maybe.take(self.terms.astype(np.uint16)))
        candidates, found = self.terms[places], []
        for query in queries:
            wanted = np.array(query, np.uint32)
            order, hits = wanted.argsort(), np.isin(candidates, wanted)
            terms = order[wanted[order].searchsorted(candidates[hits])]
            chunks = self._first_postings.searchsorted(places[hits], "right") - 1
            found.append(Postings(terms, chunks, self.counts[places[hits]].astype(np.int64)))
        return found

    @cached_property
    def _first_chunks(self) -> list[int]:
        return [0, *accumulate(self.files[:, CHUNKS].tolist())]

    @cached_property
    def _first_postings(self) -> Integers:
        return np.concatenate(([0], self.chunks[:, POSTINGS].cumsum()))
