"""Records, who may read them, their index and graph, and what has been erased."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "records",
        sa.Column("seq", sa.Integer, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("id", "workspace", "entity", "kind")),
        sa.Column("key", sa.Text),
        sa.Column("digest", sa.Text, nullable=False),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("time", "written", "used")),
        sa.Column("expires", sa.Double),
        *(sa.Column(name, sa.Text) for name in ("speaker", "author", "source")),
        *(sa.Column(name, sa.Boolean, nullable=False) for name in ("restricted", "pinned", "cold", "conceded", "asks")),
        sa.Column("length", sa.Integer, nullable=False),
        sa.Column("vector_model", sa.Text),
        sa.Column("vector", sa.LargeBinary),
        *(sa.Column(name, sa.JSON, nullable=False) for name in ("visibility", "sources", "details")),
        sa.Column("text", sa.Text),
        sa.Column("compressed", sa.LargeBinary),
        sqlite_autoincrement=True,
    )
    op.create_index("records_by_id", "records", ["workspace", "id"], unique=True)
    op.create_index("records_by_key", "records", ["workspace", "entity", "key"])
    op.create_index("records_by_digest", "records", ["workspace", "entity", "digest"])
    op.create_index("records_by_kind", "records", ["kind", "workspace", "entity"])
    op.create_index("records_by_vector", "records", ["cold", "vector_model"])

    op.create_table("record_readers", _record(), sa.Column("role", sa.Text, primary_key=True))
    op.create_table("record_sources", _record(), sa.Column("source", sa.Text, primary_key=True))
    op.create_index("record_sources_by_source", "record_sources", ["source"])
    op.create_table(
        "record_terms",
        sa.Column("shelf", sa.BigInteger, primary_key=True),
        sa.Column("term", sa.Text, primary_key=True),
        _record(),
        sa.Column("times", sa.Integer, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("record_terms_by_record", "record_terms", ["seq"])
    op.create_table(
        "record_links",
        _record(),
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("subject", "relation", "object")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "tombstones",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("role", sa.Text),
        sa.Column("erased", sa.Double, nullable=False),
        sa.Column("entity_hash", sa.Text, nullable=False),
        sa.Column("name_hash", sa.Text),
        sa.Column("name_length", sa.Integer),
        sa.Column("pending", sa.Boolean, nullable=False),
        sa.Column("record_ids", sa.JSON, nullable=False),
    )
    op.create_index("tombstones_by_time", "tombstones", ["erased"])


def _record() -> sa.Column[int]:
    return sa.Column("seq", sa.Integer, sa.ForeignKey("records.seq", ondelete="CASCADE"), primary_key=True)
