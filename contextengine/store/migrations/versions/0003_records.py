"""Records, who may read them, and their full-text index."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "records",
        sa.Column("seq", sa.Integer, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("entity", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("key", sa.Text),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("speaker", sa.Text),
        sa.Column("author", sa.Text),
        sa.Column("visibility", sa.JSON, nullable=False),
    )
    op.create_index("records_by_entity", "records", ["workspace", "entity", "key"])
    op.execute("CREATE VIRTUAL TABLE record_terms USING fts5(terms, tokenize='ascii')")
