"""The index knows a term only by its hash, so it holds no text of a file but the names that it defines."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from string import punctuation
from zlib import crc32

from contextengine.search.analyser import terms

# A term's field is the first character of what is hashed.
TEXT, NAME, PATH, DEFINES = "t", "n", "p", "d"

_BREAKS = bytes.maketrans(punctuation.replace("_", "").encode(), b" " * (len(punctuation) - 1))
_COMPOUND = re.compile(r"_*[A-Za-z0-9]+(?:_+[A-Za-z0-9]+)+_*")
_REMEMBERED_WORDS = 300_000


def key(field: str, term: str) -> int:
    return crc32((field + term).encode("utf-8", "replace"))


class Vocabulary(dict[bytes, tuple[int, ...]]):
    """Analyses each different word once. Code repeats itself so much that this is most of the speed of indexing."""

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
