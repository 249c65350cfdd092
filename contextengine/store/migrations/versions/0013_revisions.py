"""Records get a revision and can replace one another. Those with words such as C# or Arabic vowels are indexed anew."""

import json
import re
import zlib
from collections import Counter

import sqlalchemy as sa
from alembic import op

from contextengine.search.analyser import terms
from contextengine.store.records.index import posting_insert
from contextengine.store.records.tables import partition

revision = "0013"
down_revision = "0012"

# A process of an earlier version may still be running, and gives its records no revision.
_FOR_OLDER_WRITERS = {
    "sqlite": """CREATE TRIGGER records_without_revision AFTER INSERT ON records WHEN new.revision = 0 BEGIN
        UPDATE records SET revision = 1 + (
            SELECT max(revision) FROM records WHERE workspace = new.workspace AND entity = new.entity
        ) WHERE seq = new.seq;
    END""",
    "postgresql": "ALTER TABLE records ALTER revision SET DEFAULT (extract(epoch FROM clock_timestamp()) * 1000000)",
}
_MAY_DIFFER = re.compile(r"#|\+\+|[^\x00-\x7f]")
_ROWS_AT_ONCE = 500
_records = sa.table(
    "records",
    *(sa.column(name, sa.Text) for name in ("workspace", "entity", "kind", "key", "text", "details")),
    *(sa.column(name, sa.BigInteger) for name in ("seq", "length")),
    sa.column("compressed", sa.LargeBinary),
)


def upgrade() -> None:
    op.add_column("records", sa.Column("revision", sa.BigInteger, nullable=False, server_default="0"))
    op.create_index("records_by_revision", "records", ["workspace", "entity", "revision"])
    op.create_index("records_by_use", "records", ["workspace", "entity", "used"])
    pinned = sa.column("pinned", sa.Boolean) == sa.true()
    op.create_index("records_pinned", "records", ["workspace", "entity"], sqlite_where=pinned, postgresql_where=pinned)
    op.create_table(
        "record_replacements",
        sa.Column("seq", sa.Integer, sa.ForeignKey("records.seq", ondelete="CASCADE"), primary_key=True),
        sa.Column("replaced", sa.Text, primary_key=True),
        sa.Column("shelf", sa.BigInteger, nullable=False),
    )
    op.create_index("record_replacements_by_shelf", "record_replacements", ["shelf"])
    if op.get_bind().dialect.name == "postgresql":
        op.execute("DROP INDEX record_lexemes_by_lexeme")  # an entity's terms are now read whole
    op.execute(_FOR_OLDER_WRITERS[op.get_bind().dialect.name])
    _index_anew(op.get_bind())


def _index_anew(connection: sa.Connection) -> None:
    stored = sa.table("record_terms" if connection.dialect.name == "sqlite" else "record_lexemes", sa.column("seq"))
    query, last = sa.select(_records).order_by(_records.c.seq).limit(_ROWS_AT_ONCE), 0
    while rows := connection.execute(query.where(_records.c.seq > last)).all():
        last = rows[-1].seq
        for row in rows:
            parts = [zlib.decompress(row.compressed).decode() if row.compressed else row.text or ""]
            parts += [row.key] if row.kind == "fact" else []
            parts += json.loads(row.details).get("open_items", []) if row.kind == "handoff" else []
            if not _MAY_DIFFER.search(text := " ".join(parts)):
                continue
            found, place = terms(text), {"seq": row.seq, "shelf": partition(row.workspace, row.entity)}
            connection.execute(sa.delete(stored).where(stored.c.seq == row.seq))
            connection.execute(sa.update(_records).where(_records.c.seq == row.seq).values(length=len(found)))
            if postings := [{**place, "term": term, "times": times} for term, times in Counter(found).items()]:
                connection.execute(*posting_insert(connection.dialect.name, postings))
