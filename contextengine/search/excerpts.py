"""The part of a text that best answers a query."""

import re
from collections import Counter, deque
from collections.abc import Collection, Sequence

from contextengine.search.analyser import terms

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")


def sentences(text: str) -> list[str]:
    return [sentence for sentence in _SENTENCE_END.split(text) if sentence]


def excerpt(text: str, query: Collection[str], size: int) -> str:
    """About `size` characters that hold most of the query's terms. They start with a sentence where they can."""
    if len(text) <= size:
        return text
    # A sentence, or a piece of a long one, cut between words if it has any.
    half = size // 2
    pattern = rf"\S.{{0,{half}}}?(?:[.!?](?=\s)|$)|\S.{{0,{half}}}(?=\s)|\S{{1,{half}}}"
    pieces = list(re.finditer(pattern, text, re.MULTILINE))
    start = _best_start(pieces, set(query), size) if query else 0
    end = start + size
    if end >= len(text):  # the room that is left goes to what came before
        start = next(piece.start() for piece in pieces if piece.start() >= len(text) - size)
        return f"…{text[start:]}"
    if (gap := text.rfind(" ", end - 20, end)) >= 0:
        end = gap
    return f"{'…' if start else ''}{text[start:end]}…"


def _best_start(pieces: Sequence[re.Match[str]], wanted: set[str], size: int) -> int:
    """The start of the first window that opens with a match and holds the most different terms."""
    window: deque[tuple[int, set[str]]] = deque()
    held: Counter[str] = Counter()
    start, most = 0, 0
    for piece in pieces:
        if not (found := wanted.intersection(terms(piece[0]))):
            continue
        window.append((piece.start(), found))
        held.update(found)
        while piece.end() > window[0][0] + size:
            held -= Counter(window.popleft()[1])
        if len(held) > most:
            start, most = window[0][0], len(held)
        if most == len(wanted):
            break
    return start
