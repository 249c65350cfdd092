"""What a search reads: the terms, vectors and texts of the corpora that its caller may see."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import and_, select

from contextengine.store.database import Database
from contextengine.store.documents.passages import Passage, SourceState, all_rows, corpora, passages, sources


class PassageEntry(NamedTuple):
    """A passage without its text."""

    seq: int
    corpus: str
    source: str
    heading: str


class PassageIndex:
    def __init__(self, database: Database, corpus_ids: Collection[str]) -> None:
        self._database = database
        self._ids = corpus_ids
        self._visible = passages.c.corpus.in_(corpus_ids)

    async def revisions(self) -> tuple[list[str], list[str]]:
        """Those of the texts, and those of the vectors."""
        query = select(corpora).where(corpora.c.id.in_(self._ids)).order_by(corpora.c.id)
        rows = await all_rows(self._database, query)
        return [row.text_revision for row in rows], [row.vector_revision for row in rows]

    async def terms(self) -> list[tuple[int, str, str, str, str]]:
        """The fields of each entry, then its terms."""
        query = select(*passages.c[*PassageEntry._fields, "terms"]).where(self._visible)
        return await all_rows(self._database, query.order_by(*passages.c["corpus", "source", "seq"]))

    async def vectors(self, model: str) -> list[tuple[int, bytes]]:
        query = select(*passages.c["seq", "vector"]).where(self._visible, passages.c.vector_model == model)
        return await all_rows(self._database, query)

    async def passages(self, seqs: Collection[int]) -> dict[int, tuple[Passage, SourceState]]:
        own = and_(sources.c.corpus == passages.c.corpus, sources.c.source == passages.c.source)
        query = select(*passages.c[Passage._fields], *sources.c[SourceState._fields], passages.c.seq).join(sources, own)
        rows = await all_rows(self._database, query.where(self._visible, passages.c.seq.in_(seqs)))
        split = len(Passage._fields)
        return {row.seq: (Passage(*row[:split]), SourceState(*row[split:-1])) for row in rows}
