"""What is stored for searching records: their terms, their vectors, and the revisions that say what has changed.

Terms are in a table of postings on SQLite, and in a tsvector on PostgreSQL. Both are given the analyser's terms and
return counts, so that one BM25 ranks alike on each.
"""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, Executable, Text, bindparam, case, func, insert, select, text, update
from sqlalchemy.ext.asyncio import AsyncConnection

from contextengine.core.payloads import Json
from contextengine.core.scope import Scope
from contextengine.search.bm25 import Integers
from contextengine.store.database import Store
from contextengine.store.records.tables import lane, partition, readable, record_terms, records
from contextengine.store.tombstones import tombstones

# A tsvector holds a megabyte, and 255 positions of a lexeme. BM25 has long stopped counting by then.
_LEXEMES_PER_ROW = 1000
_MAX_POSITIONS = 255
_ADD = text("INSERT INTO record_lexemes VALUES (:seq, :shelf, CAST(:lexemes AS tsvector))").bindparams(
    bindparam("lexemes", type_=Text)
)
# Joined into one text for each term, since a row for each posting takes ten times as long to fetch.
_TERMS = {
    "sqlite": "SELECT term, count(*), group_concat(seq), group_concat(times) FROM record_terms WHERE {} GROUP BY 1",
    "postgresql": "SELECT lexeme, count(*), string_agg(seq::text, ','), string_agg(cardinality(positions)::text, ',') "
    "FROM record_lexemes, unnest(lexemes) WHERE {} GROUP BY 1",
}
_FEW_ROWS = 500
_IN_ENTITY = (records.c.workspace == bindparam("workspace")) & (records.c.entity == bindparam("entity"))
_REVISION = select(func.max(records.c.revision)).where(_IN_ENTITY)
_ERASURES = select(func.max(tombstones.c.erased)).where(tombstones.c.workspace == bindparam("workspace"))
_STATE = select(_REVISION.scalar_subquery(), _ERASURES.scalar_subquery())


class IndexState(NamedTuple):
    """How far an entity's records have come."""

    revision: int
    erasures: float | None
    """It differs after any erasure in the workspace."""


class IndexRow(NamedTuple):
    """A record without its text."""

    seq: int
    id: str
    kind: str
    time: float
    expires: float | None
    speaker: str | None
    asks: bool
    cold: bool
    length: int
    keyed: bool
    vector: bytes | None


class TermRows(NamedTuple):
    """Postings, term after term."""

    terms: Sequence[str]
    sizes: Sequence[int]
    """How many each term has."""
    seqs: Integers
    times: Integers


class RecordIndex:
    """What ranking reads of the records that a scope may see."""

    def __init__(self, connection: AsyncConnection, scope: Scope) -> None:
        self._connection = connection
        self._scope = scope

    async def state(self, entity: str) -> IndexState:
        found = await self._connection.execute(_STATE, {"workspace": self._scope.workspace, "entity": entity})
        revision, erasures = found.one()
        return IndexState(-1 if revision is None else revision, erasures)

    async def rows(self, chosen: ColumnElement[bool], model: str) -> list[IndexRow]:
        """In the order of `seq`, with only this model's vectors."""
        vector = case((records.c.vector_model == model, records.c.vector))
        query = select(*records.c[IndexRow._fields[:-2]], records.c.key.is_not(None), vector)
        return sorted(map(IndexRow._make, await self._connection.execute(query.where(readable(self._scope), chosen))))

    async def terms(self, entity: str, seqs: Sequence[int]) -> TermRows:
        """Of these records, and maybe of the entity's others, including hidden ones."""
        few = f"seq IN ({', '.join(map(str, seqs))})"
        among = few if len(seqs) <= _FEW_ROWS else f"shelf = {partition(self._scope.workspace, entity)}"
        query = _TERMS[self._connection.dialect.name].format(among)
        found = (await self._connection.execute(text(query))).all() if seqs else []
        numbers = (np.fromstring(",".join(row[column] for row in found), np.int64, sep=",") for column in (2, 3))
        return TermRows([row[0] for row in found], [row[1] for row in found], *numbers)


async def next_revision(connection: AsyncConnection, workspace: str, entity: str) -> int:
    """It follows the clock where it can, so that the number of a deleted record is not used again."""
    if connection.dialect.name == "postgresql":  # until the commit, so that revisions become visible in order
        await connection.execute(select(func.pg_advisory_xact_lock(partition(workspace, entity))))
    latest = await connection.scalar(_REVISION, {"workspace": workspace, "entity": entity})
    return max((latest or 0) + 1, time.time_ns() // 1000)


async def revise(connection: AsyncConnection, chosen: ColumnElement[bool]) -> None:
    """Marks these records as changed."""
    places = await connection.execute(select(*records.c["workspace", "entity"]).where(chosen).distinct())
    for workspace, entity in sorted(map(tuple, places.all())):
        revision = await next_revision(connection, workspace, entity)
        # Added to, so that SQLite finds the rows by `chosen` and does not go through the whole entity.
        in_place = (records.c.workspace + "" == workspace) & (records.c.entity + "" == entity)
        await connection.execute(update(records).where(chosen, in_place).values(revision=revision))


class Unembedded(NamedTuple):
    seq: int
    speaker: str | None
    key: str | None
    text: str


class RecordVectors(Store):
    """The queue of warm records that have no vector, across all scopes."""

    async def has_other_models(self, model: str) -> bool:
        query = select(records.c.seq).where(~records.c.cold, records.c.vector_model != model)
        return bool(await self._database.rows(query.limit(1)))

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

        async def write(connection: AsyncConnection) -> None:
            await connection.execute(statement, rows)
            await revise(connection, records.c.seq.in_(vectors))

        await self._database.write_in_one_trip(write, *(lane(*place) for place in await self._database.rows(places)))


def posting_insert(dialect: str, postings: Sequence[Json]) -> tuple[Executable, Any]:
    """The statement and the parameters that index terms, given as rows of `record_terms`."""
    if dialect == "sqlite":
        return insert(record_terms), postings
    lexemes: defaultdict[tuple[int, int], list[str]] = defaultdict(list)
    for posting in postings:
        positions = ",".join(map(str, range(1, min(posting["times"], _MAX_POSITIONS) + 1)))
        lexemes[posting["seq"], posting["shelf"]].append(f"{_quoted(posting['term'])}:{positions}")
    rows = [
        {"seq": seq, "shelf": shelf, "lexemes": " ".join(own[start : start + _LEXEMES_PER_ROW])}
        for (seq, shelf), own in lexemes.items()
        for start in range(0, len(own), _LEXEMES_PER_ROW)
    ]
    return _ADD, rows


def _quoted(term: str) -> str:
    """A term as a lexeme that bypasses PostgreSQL's parser and dictionaries. An empty one is not allowed."""
    return "'" + (term or " ").replace("\\", "\\\\").replace("'", "''") + "'"
