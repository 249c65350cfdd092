"""What a search asks and finds, and how that is cited and shown."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from contextengine.core.blocks import Block
from contextengine.packing.forms import clip, counted
from contextengine.retrieval.documents.corpus import Corpus
from contextengine.search.excerpts import excerpt
from contextengine.search.vectors import Vectors
from contextengine.store.documents.passages import Passage

_EXCERPTS = {"excerpt": 700, "brief": 160}


@dataclass(frozen=True)
class DocumentQuery:
    text: str
    terms: Sequence[str]
    vector: Vectors | None

    def coverage(self, words: Collection[str]) -> float:
        """The share of the query's terms that are among these."""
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
    is_doubtful: bool = False
    """Whether only its search tool's choice speaks for it: it has few of the query's words, and there is no model."""

    @property
    def citation(self) -> str:
        if self.passage.page:
            return f"{self.corpus.name}:{self.source}#page={self.passage.page}"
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
        texts |= {name: excerpt(hit.passage.text, query.terms, size) for name, size in _EXCERPTS.items()}
        forms = counted({name: f"{label}\n{text}" for name, text in texts.items()}, count)
        blocks.append(Block(id, "passages", forms, hit.score, provenance=f"{hit.corpus.name}:{hit.source}"))
    return blocks
