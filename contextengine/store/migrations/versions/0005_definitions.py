"""The versions of each tool definition."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "definitions",
        sa.Column("server", sa.Text, primary_key=True),
        sa.Column("revision", sa.Text, primary_key=True),
        sa.Column("tool", sa.Text, nullable=False),
        sa.Column("seen", sa.Double, nullable=False),
        sa.Column("approved", sa.Double),
        sa.Column("definition", sa.JSON, nullable=False),
    )
    op.create_index("definitions_by_approval", "definitions", ["server", "approved", "revision"])
