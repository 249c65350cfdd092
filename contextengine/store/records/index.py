"""The search index of records: their terms and their vectors.

Terms are in a table of postings on SQLite, and in a tsvector on PostgreSQL. Both are given the analyser's terms and
return counts, so that one BM25 ranks alike on each.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    FromClause,
    Text,
    bindparam,
    case,
    column,
    func,
    insert,
    null,
    or_,
    select,
    table,
    text,
    update,
)
from sqlalchemy.ext.asyncio import AsyncConnection

from contextengine.core.payloads import Json
from contextengine.core.scope import Scope
from contextengine.store.database import Store, batches
from contextengine.store.halfvec import Probe, as_cosines, compared
from contextengine.store.records.tables import lane, partition, readable, record_terms, records

# A tsvector holds a megabyte, and 255 positions of a lexeme. BM25 has long stopped counting by then.
_LEXEMES_PER_ROW = 1000
_MAX_POSITIONS = 255
_ADD = text("INSERT INTO record_lexemes VALUES (:seq, :shelf, CAST(:lexemes AS tsvector))").bindparams(
    bindparam("lexemes", type_=Text)
)
_FIND = text(
    "SELECT seq, lexeme, cardinality(positions) FROM record_lexemes, unnest(lexemes) "
    "WHERE shelf = ANY(:partitions) AND lexemes @@ CAST(:query AS tsquery) AND lexeme = ANY(:terms)"
).bindparams(bindparam("query", type_=Text))
_lexemes = table("record_lexemes", column("seq", BigInteger), column("shelf", BigInteger), column("lexemes"))


class RecordOutline(NamedTuple):
    """A record without its text."""

    seq: int
    id: str
    entity: str
    kind: str
    time: float
    used: float
    speaker: str | None
    pinned: bool
    asks: bool
    length: int
    cosine: float | None
    """With the query. None without one, or while the record's vector is still to come."""


class RecordIndex:
    """What ranking reads: the terms and vectors of the records that a scope may see."""

    def __init__(self, connection: AsyncConnection, scope: Scope) -> None:
        self._connection = connection
        self._scope = scope

    async def outlines(
        self, entities: Collection[str], *, deep: bool, probe: Probe | None = None
    ) -> list[RecordOutline]:
        """The records that have not expired, each entity's in the order they happened."""
        connection, column = self._connection, records.c
        near: ColumnElement[Any] = null()
        if probe:
            near = case((column.vector_model == probe.model, compared(connection, column.vector, probe)))
        query = select(*column[RecordOutline._fields[:-1]], near).where(
            readable(self._scope),
            records.c.entity.in_(entities),
            or_(records.c.expires.is_(None), records.c.expires > time.time()),
        )
        rows = (await connection.execute(query if deep else query.where(records.c.cold.is_not(True)))).all()
        similarities: Sequence[float | None] = [row[-1] for row in rows]
        if probe:
            similarities = await as_cosines(connection, similarities, probe)
        found = (RecordOutline._make((*row[:-1], cosine)) for row, cosine in zip(rows, similarities, strict=True))
        return sorted(found, key=lambda row: (row.entity, row.time, row.seq))

    async def occurrences(self, entities: Collection[str], terms: Collection[str]) -> dict[int, list[str]]:
        """Which of these terms each record holds, with repeats. Hidden records are included: filter by `outlines`."""
        partitions = [partition(self._scope.workspace, entity) for entity in entities]
        postings = select(*record_terms.c["seq", "term", "times"]).where(record_terms.c.shelf.in_(partitions))
        found: dict[int, list[str]] = {}
        for some in batches(terms):
            if self._connection.dialect.name == "sqlite":
                rows = await self._connection.execute(postings.where(record_terms.c.term.in_(some)))
            else:
                query = " | ".join(map(_quoted, some))
                rows = await self._connection.execute(_FIND, {"partitions": partitions, "query": query, "terms": some})
            for seq, term, times in rows.all():
                found.setdefault(seq, []).extend([term] * times)
        return found

    async def new_terms(self, entities: Collection[str]) -> dict[int, int]:
        """For each record, how many terms it was the first to use among those of its entity that the caller may see."""
        partitions = [partition(self._scope.workspace, entity) for entity in entities]
        visible = select(records.c.seq).where(readable(self._scope), records.c.entity.in_(entities))
        postings: FromClause = record_terms
        if self._connection.dialect.name != "sqlite":
            term = func.unnest(func.tsvector_to_array(_lexemes.c.lexemes)).label("term")
            postings = select(_lexemes.c.seq, _lexemes.c.shelf, term).subquery()
        shelf, seq = postings.c.shelf, postings.c.seq
        # With the bare column, SQLite would look each record up rather than scan the partition.
        firsts = select(func.min(seq).label("seq")).where(shelf.in_(partitions), (seq + 0).in_(visible))
        first = firsts.group_by(shelf, postings.c.term).subquery().c.seq
        return dict((await self._connection.execute(select(first, func.count()).group_by(first))).all())

    async def speakers(self, entities: Collection[str]) -> list[str]:
        query = select(records.c.speaker).distinct().where(readable(self._scope), records.c.entity.in_(entities))
        return list(filter(None, await self._connection.scalars(query)))


class Unembedded(NamedTuple):
    seq: int
    speaker: str | None
    key: str | None
    text: str


class RecordVectors(Store):
    """The queue of warm records that have no vector, across all scopes."""

    async def drop_other_models(self, model: str) -> None:
        outdated = update(records).where(~records.c.cold, records.c.vector_model != model)
        await self._database.execute(outdated.values(vector=None, vector_model=None))

    async def missing(self, limit: int) -> list[Unembedded]:
        query = select(*records.c[Unembedded._fields]).where(~records.c.cold, records.c.vector_model.is_(None))
        rows = await self._database.rows(query.order_by(records.c.seq.desc()).limit(limit))
        return list(map(Unembedded._make, rows))

    async def put(self, model: str, vectors: Mapping[int, bytes]) -> None:
        """A record that was erased or went cold meanwhile gets none."""
        statement = update(records).where(records.c.seq == bindparam("row"), ~records.c.cold)
        rows = [{"row": seq, "vector": vector, "vector_model": model} for seq, vector in vectors.items()]
        places = select(*records.c["workspace", "entity"]).where(records.c.seq.in_(vectors)).distinct()
        lanes = [lane(*place) for place in await self._database.rows(places)]
        await self._database.execute(statement, *lanes, rows=rows)


async def add_postings(connection: AsyncConnection, postings: Sequence[Json]) -> None:
    """Indexes terms, given as rows of `record_terms`."""
    if connection.dialect.name == "sqlite":
        await connection.execute(insert(record_terms), postings)
        return
    lexemes: defaultdict[tuple[int, int], list[str]] = defaultdict(list)
    for posting in postings:
        positions = ",".join(map(str, range(1, min(posting["times"], _MAX_POSITIONS) + 1)))
        lexemes[posting["seq"], posting["shelf"]].append(f"{_quoted(posting['term'])}:{positions}")
    rows = [
        {"seq": seq, "shelf": shelf, "lexemes": " ".join(own[start : start + _LEXEMES_PER_ROW])}
        for (seq, shelf), own in lexemes.items()
        for start in range(0, len(own), _LEXEMES_PER_ROW)
    ]
    await connection.execute(_ADD, rows)


def _quoted(term: str) -> str:
    """A term as a lexeme that bypasses PostgreSQL's parser and dictionaries. An empty one is not allowed."""
    return "'" + (term or " ").replace("\\", "\\\\").replace("'", "''") + "'"
