"""What ranking reads: the terms and vectors of the records that a scope may see."""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    FromClause,
    Select,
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
from contextengine.store.database import Database
from contextengine.store.halfvec import Probe, compared, cosines
from contextengine.store.records.tables import batches, lane, readable, record_terms, records, shelf

# A tsvector holds a megabyte, and 255 positions of a lexeme. BM25 has long stopped counting by then.
_LEXEMES_A_ROW = 1000
_MOST_TIMES = 255
_ADD = text("INSERT INTO record_lexemes VALUES (:seq, :shelf, CAST(:lexemes AS tsvector))").bindparams(
    bindparam("lexemes", type_=Text)
)
_FIND = text(
    "SELECT seq, lexeme, cardinality(positions) FROM record_lexemes, unnest(lexemes) "
    "WHERE shelf = ANY(:shelves) AND lexemes @@ CAST(:query AS tsquery) AND lexeme = ANY(:terms)"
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
    def __init__(self, connection: AsyncConnection, scope: Scope) -> None:
        self._connection = connection
        self._scope = scope

    async def outlines(
        self, entities: Collection[str], *, deep: bool, probe: Probe | None = None
    ) -> list[RecordOutline]:
        """The records that have not expired, each entity's in the order they happened."""
        connection, column = self._connection, records.c
        near = (
            case((column.vector_model == probe.model, compared(connection, column.vector, probe))) if probe else null()
        )
        query = select(*column[RecordOutline._fields[:-1]], near).where(
            readable(self._scope),
            records.c.entity.in_(entities),
            or_(records.c.expires.is_(None), records.c.expires > time.time()),
        )
        rows = (await connection.execute(query if deep else query.where(records.c.cold.is_not(True)))).all()
        nearness: Sequence[float | None] = [row[-1] for row in rows]
        if probe:
            nearness = await cosines(connection, nearness, probe)
        found = (RecordOutline._make((*row[:-1], cosine)) for row, cosine in zip(rows, nearness, strict=True))
        return sorted(found, key=lambda row: (row.entity, row.time, row.seq))

    async def occurrences(self, entities: Collection[str], terms: Collection[str]) -> dict[int, list[str]]:
        """Each record's share of these terms, with repeats. Only its outline says whether the caller may see it."""
        shelves = [shelf(self._scope.workspace, entity) for entity in entities]
        found: dict[int, list[str]] = {}
        for seq, term, times in await find_postings(self._connection, shelves, terms):
            found.setdefault(seq, []).extend([term] * times)
        return found

    async def new_terms(self, entities: Collection[str]) -> dict[int, int]:
        """For each record, how many terms it was the first to use among those of its entity that the caller may see."""
        shelves = [shelf(self._scope.workspace, entity) for entity in entities]
        visible = select(records.c.seq).where(readable(self._scope), records.c.entity.in_(entities))
        return await count_first_uses(self._connection, shelves, visible)

    async def speakers(self, entities: Collection[str]) -> list[str]:
        query = select(records.c.speaker).distinct().where(readable(self._scope), records.c.entity.in_(entities))
        return list(filter(None, await self._connection.scalars(query)))


class Unembedded(NamedTuple):
    seq: int
    speaker: str | None
    key: str | None
    text: str


class RecordVectors:
    """The queue of warm records that have no vector, across all scopes."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def drop_other_models(self, model: str) -> None:
        outdated = update(records).where(~records.c.cold, records.c.vector_model != model)
        async with self._database.write() as connection:
            await connection.execute(outdated.values(vector=None, vector_model=None))

    async def missing(self, limit: int) -> list[Unembedded]:
        query = select(*records.c[Unembedded._fields]).where(~records.c.cold, records.c.vector_model.is_(None))
        async with self._database.read() as connection:
            rows = await connection.execute(query.order_by(records.c.seq.desc()).limit(limit))
            return list(map(Unembedded._make, rows))

    async def put(self, model: str, vectors: Mapping[int, bytes]) -> None:
        """A record that was erased or went cold meanwhile gets none."""
        statement = update(records).where(records.c.seq == bindparam("row"), ~records.c.cold)
        rows = [{"row": seq, "vector": vector, "vector_model": model} for seq, vector in vectors.items()]
        places = select(*records.c["workspace", "entity"]).where(records.c.seq.in_(vectors)).distinct()
        async with self._database.read() as connection:
            lanes = [lane(*place) for place in await connection.execute(places)]
        async with self._database.write(*lanes) as connection:
            await connection.execute(statement, rows)


async def add_postings(connection: AsyncConnection, postings: Sequence[Json]) -> None:
    """Takes rows of `record_terms`."""
    if connection.dialect.name == "sqlite":
        await connection.execute(insert(record_terms), postings)
        return
    lexemes: defaultdict[tuple[int, int], list[str]] = defaultdict(list)
    for posting in postings:
        positions = ",".join(map(str, range(1, min(posting["times"], _MOST_TIMES) + 1)))
        lexemes[posting["seq"], posting["shelf"]].append(f"{_quoted(posting['term'])}:{positions}")
    rows = [
        {"seq": seq, "shelf": shelf, "lexemes": " ".join(own[start : start + _LEXEMES_A_ROW])}
        for (seq, shelf), own in lexemes.items()
        for start in range(0, len(own), _LEXEMES_A_ROW)
    ]
    await connection.execute(_ADD, rows)


async def find_postings(connection: AsyncConnection, shelves: list[int], terms: Collection[str]) -> list[Any]:
    """Rows of a record's `seq`, one of these terms, and how often it stands there."""
    on_shelves = select(*record_terms.c["seq", "term", "times"]).where(record_terms.c.shelf.in_(shelves))
    found: list[Any] = []
    for some in batches(terms):
        if connection.dialect.name == "sqlite":
            rows = await connection.execute(on_shelves.where(record_terms.c.term.in_(some)))
        else:
            query = " | ".join(map(_quoted, some))
            rows = await connection.execute(_FIND, {"shelves": shelves, "query": query, "terms": some})
        found += rows.all()
    return found


async def count_first_uses(connection: AsyncConnection, shelves: list[int], among: Select[Any]) -> dict[int, int]:
    """For each `seq` that `among` selects, how many terms none before it on its shelf has."""
    postings: FromClause = record_terms
    if connection.dialect.name != "sqlite":
        term = func.unnest(func.tsvector_to_array(_lexemes.c.lexemes)).label("term")
        postings = select(_lexemes.c.seq, _lexemes.c.shelf, term).subquery()
    shelf, seq = postings.c.shelf, postings.c.seq
    # With the bare column, SQLite would look each record up rather than read the shelf through.
    firsts = select(func.min(seq).label("seq")).where(shelf.in_(shelves), (seq + 0).in_(among))
    first = firsts.group_by(shelf, postings.c.term).subquery().c.seq
    return dict((await connection.execute(select(first, func.count()).group_by(first))).all())


def _quoted(term: str) -> str:
    """A lexeme as it is, past PostgreSQL's own parser and dictionaries. It has no empty one."""
    return "'" + (term or " ").replace("\\", "\\\\").replace("'", "''") + "'"
