"""What routing has learned from use."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "tool_uses",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("role", sa.Text),
        sa.Column("query", sa.Text, nullable=False),
        sa.Column("server", sa.Text, nullable=False),
        sa.Column("tool", sa.Text, nullable=False),
        sa.Column("previous_server", sa.Text),
        sa.Column("previous_tool", sa.Text),
        sa.Column("times", sa.Integer, nullable=False),
        sa.Column("used", sa.Double, nullable=False),
        sa.Column("model", sa.Text),
        sa.Column("vector", sa.LargeBinary),
    )
    op.create_index("tool_uses_by_time", "tool_uses", ["workspace", "used"])
