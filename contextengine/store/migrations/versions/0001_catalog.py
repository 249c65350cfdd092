"""Cached listings and vectors."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "listings",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("fetched", sa.Double, nullable=False),
        sa.Column("listing", sa.JSON, nullable=False),
    )
    op.create_table(
        "vectors",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("vector", sa.LargeBinary, nullable=False),
    )
