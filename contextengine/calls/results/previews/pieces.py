"""The parts that a preview is made of."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from contextengine.calls.results.document import PIECE, ResultPassage
from contextengine.core.background import checkpoint


@dataclass(slots=True)
class Piece:
    """Something to show, in forms from full to brief."""

    forms: Sequence[str]
    score: float
    start: int = -1
    """Where the text that it stands for starts. -1 if its forms say their place themselves."""
    end: int = -1
    """Pieces that touch are shown under one address, so this reaches over what was dropped as noise."""
    priority: int = 0


class Room(NamedTuple):
    """What a preview may spend, and on what."""

    tokens: int
    count: Callable[[str], int]
    need: frozenset[str]
    """The terms of the request and of the call's arguments."""


def lines(text: str, start: int, end: int) -> Iterator[ResultPassage]:
    """The lines that are not empty, a very long one in parts."""
    for piece in PIECE.finditer(text, start, end):
        checkpoint()
        yield ResultPassage(piece[0], piece.start())


def close_gaps(pieces: list[Piece], end: int) -> list[Piece]:
    """For pieces that cover a text but for its noise: each reaches up to the next, and the last to `end`."""
    for piece, following in zip(pieces, [*(piece.start - 1 for piece in pieces[1:]), end], strict=False):
        piece.end = max(piece.end, following)
    return pieces


def shortened(line: str, characters: int, focus: int = 0) -> str:
    """At most about so many characters of a line, around the focus."""
    return ResultPassage(line, path="$", focus=focus).clipped(characters).text
