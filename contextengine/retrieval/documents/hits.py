"""What a search asks and finds, and how that is cited and shown."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from contextengine.core.blocks import Block
from contextengine.models.embedder import Vectors
from contextengine.packing.forms import clip, counted
from contextengine.retrieval.documents.corpus import Corpus
from contextengine.search.analyser import terms
from contextengine.store.documents.passages import Passage

_EXCERPTS = {"excerpt": 700, "brief": 160}


@dataclass(frozen=True)
class DocumentQuery:
    text: str
    terms: Sequence[str]
    vector: Vectors | None

    def share_in(self, words: Collection[str]) -> float:
        """How much of the query these terms hold."""
        own = set(self.terms)
        return len(own.intersection(words)) / max(len(own), 1)


@dataclass(frozen=True)
class PassageHit:
    corpus: Corpus
    source: str
    passage: Passage
    score: float
    stale: str | None = None
    """Why it may be out of date."""

    @property
    def citation(self) -> str:
        first, last = self.passage.first_line, self.passage.last_line
        lines = "" if first is None else f":{first}" if first == last else f":{first}-{last}"
        return f"{self.corpus.name}:{self.source}{lines}"


def as_blocks(hits: Sequence[PassageHit], query: DocumentQuery, count: Callable[[str], int]) -> list[Block]:
    blocks, seen = [], Counter[str]()
    for hit in hits:
        seen[hit.citation] += 1
        id = hit.citation if seen[hit.citation] == 1 else f"{hit.citation}#{seen[hit.citation]}"
        stale = hit.stale and f"(stale: {clip(hit.stale, 160)})"
        label = " ".join(filter(None, (f"[{hit.citation}]", hit.passage.heading, stale)))
        texts = {"full": hit.passage.text}
        texts |= {name: _excerpt(hit.passage.text, query, size) for name, size in _EXCERPTS.items()}
        forms = counted({name: f"{label}\n{text}" for name, text in texts.items()}, count)
        blocks.append(Block(id, "passages", forms, hit.score, provenance=f"{hit.corpus.name}:{hit.source}"))
    return blocks


def _excerpt(text: str, query: DocumentQuery, size: int) -> str:
    """The stretch that holds most of the query, cut between words."""
    if len(text) <= size:
        return text
    starts = (*range(0, len(text) - size, size // 2), len(text) - size)
    start = max(starts, key=lambda start: query.share_in(terms(text[start : start + size])))
    end = start + size
    if start and (gap := text.find(" ", start, start + 20)) >= 0:
        start = gap + 1
    if end < len(text) and (gap := text.rfind(" ", end - 20, end)) >= 0:
        end = gap
    return "…" * (start > 0) + text[start:end] + "…" * (end < len(text))
