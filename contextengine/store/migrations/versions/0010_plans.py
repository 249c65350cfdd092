"""Plans."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "plans",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("part", sa.Text, primary_key=True),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("role", sa.Text),
        sa.Column("entity", sa.Text, nullable=False),
        sa.Column("written", sa.Double, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
    )
