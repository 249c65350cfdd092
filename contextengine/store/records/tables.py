"""The tables of memory's records. Deleting a record deletes its rows in the other tables."""

from functools import lru_cache

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    exists,
    true,
)

from contextengine.core.payloads import digest
from contextengine.core.scope import Scope
from contextengine.store.database import metadata, of_its_entities
from contextengine.store.halfvec import HalfVector

records = Table(
    "records",
    metadata,
    Column("seq", Integer, primary_key=True),
    Column("id", Text, nullable=False),
    Column("workspace", Text, nullable=False),
    Column("entity", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("key", Text),
    Column("digest", Text, nullable=False),
    Column("time", Double, nullable=False),
    Column("written", Double, nullable=False),
    Column("used", Double, nullable=False),
    Column("expires", Double),
    Column("speaker", Text),
    Column("author", Text),
    Column("source", Text),
    Column("restricted", Boolean, nullable=False),
    Column("pinned", Boolean, nullable=False),
    Column("cold", Boolean, nullable=False),
    Column("conceded", Boolean, nullable=False),
    Column("asks", Boolean, nullable=False),
    Column("length", Integer, nullable=False),
    Column("vector_model", Text),
    Column("vector", HalfVector),
    Column("visibility", JSON, nullable=False),
    Column("sources", JSON, nullable=False),
    Column("details", JSON, nullable=False),
    # Last, so that a scan need not read past a long text. A cold row has the second in place of the first.
    Column("text", Text),
    Column("compressed", LargeBinary),
    # It rises within an entity whenever a record is added, or changes in a way that a search would notice.
    Column("revision", BigInteger, nullable=False, server_default="0"),
    Index("records_by_id", "workspace", "id", unique=True),
    Index("records_by_key", "workspace", "entity", "key"),
    Index("records_by_digest", "workspace", "entity", "digest"),
    Index("records_by_kind", "kind", "workspace", "entity"),
    Index("records_by_revision", "workspace", "entity", "revision"),
    Index("records_by_use", "workspace", "entity", "used"),
    Index("records_by_vector", "cold", "vector_model"),
    sqlite_autoincrement=True,  # or a vector computed for an erased row could land on its successor
)
PINNED = records.c.pinned == true()
Index("records_pinned", records.c.workspace, records.c.entity, sqlite_where=PINNED, postgresql_where=PINNED)


def _record() -> Column[int]:
    return Column("seq", Integer, ForeignKey(records.c.seq, ondelete="CASCADE"), primary_key=True)


record_readers = Table("record_readers", metadata, _record(), Column("role", Text, primary_key=True))

record_sources = Table(
    "record_sources",
    metadata,
    _record(),
    Column("source", Text, primary_key=True),
    Index("record_sources_by_source", "source"),
)

# The notes that a record replaces. Its `details` say the same, for an export.
record_replacements = Table(
    "record_replacements",
    metadata,
    _record(),
    Column("replaced", Text, primary_key=True),
    Column("shelf", BigInteger, nullable=False),
    Index("record_replacements_by_shelf", "shelf"),
)

# A plain table, not FTS5, whose BM25 counts every role's and entity's rows and which keeps deleted terms.
# Only SQLite has it, so go through `index.py`.
record_terms = Table(
    "record_terms",
    metadata,
    Column("shelf", BigInteger, primary_key=True),
    Column("term", Text, primary_key=True),
    _record(),
    Column("times", Integer, nullable=False),
    Index("record_terms_by_record", "seq"),
    sqlite_with_rowid=False,
)

record_links = Table(
    "record_links",
    metadata,
    _record(),
    Column("subject", Text, primary_key=True),
    Column("relation", Text, primary_key=True),
    Column("object", Text, primary_key=True),
    sqlite_with_rowid=False,
)


def readable(scope: Scope) -> ColumnElement[bool]:
    """The one test of who may read a record. Every query for a caller has it."""
    return of_its_entities(records, scope, _readable_by_role(scope))


@lru_cache(1024)
def _readable_by_role(scope: Scope) -> ColumnElement[bool]:
    in_workspace = records.c.workspace == scope.workspace
    if scope.role is None:
        return in_workspace
    listed = exists().where(record_readers.c.seq == records.c.seq, record_readers.c.role == scope.role)
    return in_workspace & (~records.c.restricted | listed)


@lru_cache(4096)
def partition(workspace: str, entity: str) -> int:
    """The `shelf` column: it keeps an entity's terms together, so that other entities do not slow its search."""
    return int(digest([workspace, entity])[:12], 16)


def lane(workspace: str, entity: str) -> str:
    """What a write of this entity's records locks."""
    return f"records {partition(workspace, entity)}"
