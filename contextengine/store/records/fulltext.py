"""Which records hold which terms: a table of postings on SQLite, and full-text search on PostgreSQL.

Both are given the analyser's terms and give back counts, so that one BM25 ranks alike on each.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import BigInteger, FromClause, Select, Text, bindparam, column, func, insert, select, table, text
from sqlalchemy.ext.asyncio import AsyncConnection

from contextengine.core.payloads import Json
from contextengine.store.records.tables import batches, record_terms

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
