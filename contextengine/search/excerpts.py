"""The part of a text that best answers a query."""

import re
from collections.abc import Collection

from contextengine.search.analyser import terms

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")


def sentences(text: str) -> list[str]:
    return [sentence for sentence in _SENTENCE_END.split(text) if sentence]


def excerpt(text: str, query: Collection[str], size: int) -> str:
    """About `size` characters that hold most of the query's terms. They start with a sentence where they can."""
    if len(text) <= size:
        return text
    wanted = set(query)
    # A sentence, or a piece of a long one, cut between words if it has any.
    half = size // 2
    pieces = re.finditer(rf"\S.{{0,{half}}}?(?:[.!?](?=\s)|$)|\S.{{0,{half}}}(?=\s)|\S{{1,{half}}}", text, re.MULTILINE)
    matches = [(piece, found) for piece in pieces if (found := wanted.intersection(terms(piece[0])))] if wanted else []
    start, most = 0, 0
    for place, (first, _) in enumerate(matches):
        nearby = matches[place : place + size // 10]
        covered = {term for piece, found in nearby if piece.end() <= first.start() + size for term in found}
        if len(covered) > most:
            start, most = first.start(), len(covered)
    end = start + size
    if end >= len(text):
        return f"…{text[start:]}"
    if (gap := text.rfind(" ", end - 20, end)) >= 0:
        end = gap
    return f"{'…' if start else ''}{text[start:end]}…"
