"""The corpora's sources and passages. A source is replaced in one transaction, so an index can stop at any point."""

import secrets
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import (
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    Select,
    Table,
    Text,
    and_,
    bindparam,
    delete,
    func,
    insert,
    select,
    update,
)
from sqlalchemy.ext.asyncio import AsyncConnection

from contextengine.store.database import Database, batches, metadata
from contextengine.store.documents.uses import passage_uses

corpora = Table(
    "corpora",
    metadata,
    Column("id", Text, primary_key=True),
    Column("config", Text, nullable=False),
    # Random, and new with each change, so that any process can tell whether what it has loaded still holds.
    Column("text_revision", Text, nullable=False),
    Column("vector_revision", Text, nullable=False),
)

sources = Table(
    "corpus_sources",
    metadata,
    Column("corpus", Text, ForeignKey("corpora.id", ondelete="CASCADE"), primary_key=True),
    Column("source", Text, primary_key=True),
    Column("stamp", Text),
    Column("checked", Double, nullable=False),
    Column("problem", Text),
    Column("omitted", Text),
)

passages = Table(
    "passages",
    metadata,
    Column("seq", Integer, primary_key=True),
    Column("corpus", Text, ForeignKey("corpora.id", ondelete="CASCADE"), nullable=False),
    Column("source", Text, nullable=False),
    Column("heading", Text, nullable=False),
    Column("first_line", Integer),
    Column("last_line", Integer),
    Column("vector_model", Text),
    Column("vector", LargeBinary),
    Column("terms", Text, nullable=False),
    Column("text", Text, nullable=False),
    Column("page", Integer),
    Index("passages_by_source", "corpus", "source"),
    Index("passages_by_vector", "corpus", "vector_model"),
    sqlite_autoincrement=True,
)

_ROWS_AT_ONCE = 2000


class Passage(NamedTuple):
    heading: str
    text: str
    first_line: int | None = None
    last_line: int | None = None
    page: int | None = None


class SourceState(NamedTuple):
    stamp: str | None
    """Differs when the content does. None after a failure that may pass, so that it is read again."""
    checked: float
    problem: str | None = None
    """Why it could not be read. Any passages are from an earlier version."""
    omitted: str | None = None
    """Why it was skipped, or which part of it was."""

    def is_older(self, seconds: float) -> bool:
        return time.time() - self.checked >= seconds


class SourceContent(NamedTuple):
    source: str
    state: SourceState
    passages: Sequence[tuple[Passage, str]] | None = None
    """Each with its terms. None leaves the stored ones as they are."""


class PassageWriter:
    """Writes one corpus: its sources, their passages and their vectors."""

    def __init__(self, database: Database, corpus: str) -> None:
        self._database = database
        self._corpus = corpus
        self._own = passages.c.corpus == corpus

    async def open(self, config: str) -> dict[str, SourceState]:
        """Registers the corpus for this config file, and gives what is known of its sources."""
        registered = select(corpora.c.id).where(corpora.c.id == self._corpus)
        async with self._database.write() as connection:
            if await connection.scalar(registered) is None:
                row = {"id": self._corpus, "config": config, "text_revision": "", "vector_revision": ""}
                await connection.execute(insert(corpora), row)
        query = select(*sources.c["source", *SourceState._fields]).where(sources.c.corpus == self._corpus)
        return {source: SourceState(*state) for source, *state in await all_rows(self._database, query)}

    async def unread(self) -> tuple[dict[str, str], dict[str, str]]:
        """The sources that failed and those that were skipped, each with the reason."""
        named = sources.c.problem.is_not(None) | sources.c.omitted.is_not(None)
        query = select(*sources.c["source", "problem", "omitted"]).where(sources.c.corpus == self._corpus, named)
        rows = await all_rows(self._database, query.order_by("source"))
        return {r.source: r.problem for r in rows if r.problem}, {r.source: r.omitted for r in rows if r.omitted}

    async def put(self, readings: Sequence[SourceContent]) -> None:
        """A passage that a changed source still holds keeps its vector."""
        changed = [reading.source for reading in readings if reading.passages is not None]
        replaced = self._own & passages.c.source.in_(changed)
        embedded = select(*passages.c["heading", "text", "vector_model", "vector"])
        async with self._database.write() as connection:
            before = await connection.execute(embedded.where(replaced))
            vectors = {(row.heading, row.text): row[2:] for row in before}
            rows = []
            for reading in readings:
                for passage, terms in reading.passages or ():
                    model, vector = vectors.get((passage.heading, passage.text), (None, None))
                    row = {"corpus": self._corpus, "source": reading.source, **passage._asdict()}
                    rows.append({**row, "terms": terms, "vector_model": model, "vector": vector})
            await connection.execute(delete(passages).where(replaced))
            if rows:
                await connection.execute(insert(passages), rows)
            await self._drop_sources(connection, [reading.source for reading in readings])
            states = [{"corpus": self._corpus, "source": each.source, **each.state._asdict()} for each in readings]
            await connection.execute(insert(sources), states)
            if rows or vectors:
                await self._revise(connection, "text_revision")

    async def remove(self, gone: Collection[str]) -> None:
        for some in batches(gone):
            async with self._database.write() as connection:
                await connection.execute(delete(passages).where(self._own, passages.c.source.in_(some)))
                await self._drop_sources(connection, some)
                await self._revise(connection, "text_revision")

    async def count(self, model: str) -> tuple[int, int, int]:
        """How many sources have passages, how many passages those are, and how many have this model's vector."""
        embedded = func.count().filter(passages.c.vector_model == model)
        query = select(func.count(passages.c.source.distinct()), func.count(), embedded).where(self._own)
        return tuple((await all_rows(self._database, query))[0])

    async def unembedded(self, model: str) -> list[int]:
        query = select(passages.c.seq).where(self._own, passages.c.vector_model.is_distinct_from(model))
        return [row.seq for row in await all_rows(self._database, query)]

    async def to_embed(self, seqs: Collection[int], model: str) -> dict[int, Passage]:
        """Less those that another process has embedded or replaced meanwhile."""
        query = select(*passages.c["seq", *Passage._fields]).where(
            passages.c.seq.in_(seqs), passages.c.vector_model.is_distinct_from(model)
        )
        return {seq: Passage(*passage) for seq, *passage in await all_rows(self._database, query)}

    async def put_vectors(self, model: str, vectors: Mapping[int, bytes]) -> None:
        rows = [{"row": seq, "vector": vector, "vector_model": model} for seq, vector in vectors.items()]
        async with self._database.write() as connection:
            await connection.execute(update(passages).where(passages.c.seq == bindparam("row")), rows)
            await self._revise(connection, "vector_revision")

    async def _drop_sources(self, connection: AsyncConnection, names: Sequence[str]) -> None:
        await connection.execute(delete(sources).where(sources.c.corpus == self._corpus, sources.c.source.in_(names)))

    async def _revise(self, connection: AsyncConnection, column: str) -> None:
        revision = {column: secrets.token_hex(8)}
        await connection.execute(update(corpora).where(corpora.c.id == self._corpus).values(revision))


async def drop_other_corpora(database: Database, config: str, kept: Collection[str]) -> None:
    """Those of this config file only, since several may share a data folder."""
    others = (corpora.c.config == config) & corpora.c.id.not_in(kept)
    async with database.write() as connection:
        learned = passage_uses.c.corpus.in_(select(corpora.c.id).where(others))
        await connection.execute(delete(passage_uses).where(learned))
        dropped = (await connection.execute(delete(corpora).where(others))).rowcount
    if dropped:
        await database.scrub()


async def all_rows(database: Database, query: Select[*tuple[Any, ...]]) -> list[Any]:
    """A part at a time, so that a large corpus does not hold up the event loop."""
    async with database.snapshot() as connection, connection.stream(query) as rows:
        return [row async for part in rows.partitions(_ROWS_AT_ONCE) for row in part]


class PassageEntry(NamedTuple):
    """A passage without its text."""

    seq: int
    corpus: str
    source: str
    heading: str


class PassageIndex:
    """Reads the passages of the corpora that a search covers."""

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
