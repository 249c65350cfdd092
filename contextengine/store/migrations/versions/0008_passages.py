"""Passages of the document corpora, and which of their sources were useful."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "corpora",
        sa.Column("id", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("config", "text_revision", "vector_revision")),
    )
    op.create_table(
        "corpus_sources",
        sa.Column("corpus", sa.Text, sa.ForeignKey("corpora.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("source", sa.Text, primary_key=True),
        sa.Column("stamp", sa.Text),
        sa.Column("checked", sa.Double, nullable=False),
        sa.Column("problem", sa.Text),
    )
    op.create_table(
        "passages",
        sa.Column("seq", sa.Integer, primary_key=True),
        sa.Column("corpus", sa.Text, sa.ForeignKey("corpora.id", ondelete="CASCADE"), nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("source", "heading")),
        *(sa.Column(name, sa.Integer) for name in ("first_line", "last_line")),
        sa.Column("vector_model", sa.Text),
        sa.Column("vector", sa.LargeBinary),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("terms", "text")),
        sqlite_autoincrement=True,
    )
    op.create_index("passages_by_source", "passages", ["corpus", "source"])
    op.create_index("passages_by_vector", "passages", ["corpus", "vector_model"])
    op.create_table(
        "passage_uses",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("role", sa.Text),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("query", "corpus", "source")),
        sa.Column("times", sa.Integer, nullable=False),
        sa.Column("used", sa.Double, nullable=False),
        sa.Column("model", sa.Text),
        sa.Column("vector", sa.LargeBinary),
    )
    op.create_index("passage_uses_by_time", "passage_uses", ["workspace", "used"])
