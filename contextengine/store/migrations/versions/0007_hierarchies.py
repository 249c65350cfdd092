"""The model's summaries of servers."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "hierarchies",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("written", sa.Double, nullable=False),
        sa.Column("outline", sa.JSON, nullable=False),
    )
