"""What an erasure looks for in a text: the ids of its records, the name of their entity, and quotes of them."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from itertools import compress, count, pairwise
from typing import Protocol

from contextengine.core.records import ID_PATTERN
from contextengine.search.analyser import STOP_WORDS
from contextengine.store.tombstones import Tombstone

# Anywhere but inside a word of a script that spaces its words: `customer_42` is not in `customer_421`.
_LETTER = "[0-9a-z_\u00c0-\u052f]"
_EDGE = re.compile(f"(?!(?<={_LETTER}){_LETTER})")
_WORD = re.compile(rf"{_LETTER}+|[^\x00-\x7f\s\u2000-\u206f\u3000-\u303f]")
_SPACED = {code: chr(code) if _WORD.match(chr(code)) else " " for code in range(128)}
_PIECE = re.compile(f".{{1,100000}}{_LETTER}*", re.DOTALL)
_ASCII_WORD = re.compile("[0-9a-z_]+")
_MOST_HINTS = 10
_OPENING_WORDS = 8

_TOO_SHORT_FOR_A_NAME = re.compile("[a-z]{1,2}|[0-9]{1,4}")
_COMMON_NOUNS = """
    account admin agent api app assistant author backend billing bot bug build business client code company config
    contact context customer data database default demo design dev doc document engineering error event example fact
    family file finance friend frontend general global group guest home human info issue item job log main manager
    marketing meeting member memory message misc model name none note null order org organization other owner people
    person personal plan preference prod product production profile project public release repo repository result role
    sale self server service session setting shared staff staging status support system task team temp test ticket todo
    tool topic unknown user work workspace
"""
_COMMON_WORDS = STOP_WORDS | {noun + ending for noun in _COMMON_NOUNS.split() for ending in ("", "s")}


class Sought(Protocol):
    """It is false when there is nothing to look for."""

    def hints(self) -> Sequence[str]:
        """A text that holds it has one of these, in any case and however it is escaped. Empty if that is not known."""
        ...

    def is_in(self, text: str) -> bool: ...


class Citations:
    """Record ids."""

    def __init__(self, ids: Collection[str]) -> None:
        self._ids = set(ids)

    def __bool__(self) -> bool:
        return bool(self._ids)

    def hints(self) -> Sequence[str]:
        return list(self._ids) if len(self._ids) <= _MOST_HINTS else []

    def is_in(self, text: str) -> bool:
        return any(match[0] in self._ids for match in ID_PATTERN.finditer(text))


class Name:
    """An entity's name. A common word such as `user`, or a small number, is in too many texts to name anything."""

    def __init__(self, entity: str) -> None:
        name = _folded(entity)
        self.text = None if name in _COMMON_WORDS or _TOO_SHORT_FOR_A_NAME.fullmatch(name) else name

    def __bool__(self) -> bool:
        return bool(self.text)

    def hints(self) -> Sequence[str]:
        return _hints([self.text or ""])

    def is_in(self, text: str) -> bool:
        text = _folded(text)
        return self.text is not None and any(
            _EDGE.match(text, found.start()) and _EDGE.match(text, found.end())
            for found in re.finditer(re.escape(self.text), text)
        )


class HashedName:
    """The name that a tombstone keeps."""

    def __init__(self, tombstone: Tombstone) -> None:
        self._tombstone = tombstone

    def __bool__(self) -> bool:
        return self._tombstone.name_length is not None

    def hints(self) -> Sequence[str]:
        return []

    def is_in(self, text: str) -> bool:
        text, length = _folded(text), self._tombstone.name_length or 0
        starts = (edge.start() for edge in _EDGE.finditer(text))
        return any(_EDGE.match(text, at + length) and self._tombstone.is_name(text[at : at + length]) for at in starts)


class Quotes:
    """Whole texts, word for word, whatever their case, spacing and punctuation.

    They are kept as hashes and looked up by their first words, so a search takes as long for 50,000 as for a few.
    """

    def __init__(self) -> None:
        self._wholes: set[int] = set()
        self._single_words: set[int] = set()
        self._opening_lengths: dict[int, tuple[int, ...]] = {}
        """By the first two words."""
        self._lengths: dict[int, tuple[int, ...]] = {}
        """By the opening."""
        self._longest = 0
        self._first_texts: list[str] = []

    def __bool__(self) -> bool:
        return bool(self._longest)

    def add(self, text: str, min_length: int) -> None:
        """Leaves out a text of fewer characters, which another may hold by chance."""
        text = _folded(text)
        words = tuple(_words(text))
        if len(" ".join(words)) < min_length:
            return
        self._longest = max(self._longest, len(words))
        if len(self._first_texts) <= _MOST_HINTS:
            self._first_texts.append(text)
        if len(words) == 1:
            self._single_words.add(hash(words[0]))
        else:
            opening = words[:_OPENING_WORDS]
            _note(self._opening_lengths, hash(words[:2]), len(opening))
            _note(self._lengths, hash(opening), len(words))
            self._wholes.add(hash(words))

    def forget_texts(self) -> None:
        """Keeps only the hashes, and so gives no more hints."""
        self._first_texts = []

    def hints(self) -> Sequence[str]:
        return _hints(self._first_texts) if len(self._first_texts) <= _MOST_HINTS else []

    def is_in(self, text: str) -> bool:
        words: tuple[str, ...] = ()
        for piece in _PIECE.finditer(_folded(text)):  # or a large text's words would fill the memory
            words = (*words[-self._longest :], *_words(piece[0]))
            if self._single_words and not self._single_words.isdisjoint(map(hash, words)):
                return True
            starts = compress(count(), map(self._opening_lengths.__contains__, map(hash, pairwise(words))))
            if any(self._starts_at(words, start) for start in starts):
                return True
        return False

    def _starts_at(self, words: tuple[str, ...], start: int) -> bool:
        return any(
            hash(words[start : start + length]) in self._wholes
            for opening in self._opening_lengths[hash(words[start : start + 2])]
            for length in self._lengths.get(hash(words[start : start + opening]), ())
        )


def _note(lengths: dict[int, tuple[int, ...]], key: int, length: int) -> None:
    if length not in (known := lengths.get(key, ())):
        lengths[key] = (*known, length)


def _words(text: str) -> list[str]:
    return text.translate(_SPACED).split() if text.isascii() else _WORD.findall(text)  # the first is much faster


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower()


def _hints(phrases: Sequence[str]) -> list[str]:
    parts = [max(_ASCII_WORD.findall(phrase), key=len, default="")[:100] for phrase in phrases]
    return parts if all(parts) else []
