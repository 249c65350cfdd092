"""Conversations and turns."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def _scoped() -> list[sa.Column[str]]:
    return [
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("role", sa.Text),
    ]


def _conversation(*, primary_key: bool) -> sa.Column[str]:
    parent = sa.ForeignKey("conversations.id", ondelete="CASCADE")
    return sa.Column("conversation", sa.Text, parent, nullable=False, primary_key=primary_key)


def upgrade() -> None:
    op.create_table(
        "conversations",
        *_scoped(),
        sa.Column("session", sa.Text, nullable=False),
        sa.Column("entity", sa.Text, nullable=False),
        sa.Column("task_state", sa.Text, nullable=False),
    )
    op.create_index("conversations_by_session", "conversations", ["workspace", "session"])
    op.create_table(
        "conversation_messages",
        sa.Column("seq", sa.Integer, sa.ForeignKey("records.seq", ondelete="CASCADE"), primary_key=True),
        _conversation(primary_key=False),
        sa.Column("workspace", sa.Text, nullable=False),
    )
    op.create_index("conversation_messages_in_order", "conversation_messages", ["conversation", "seq"])
    op.create_table(
        "conversation_chunks",
        _conversation(primary_key=True),
        sa.Column("stream", sa.Text, primary_key=True),
        sa.Column("place", sa.Integer, primary_key=True),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("text", sa.Text),
        sa.Column("finished_as", sa.Text),
    )
    op.create_table(
        "turns",
        *_scoped(),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("names", sa.Text, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_index("turns_by_time", "turns", ["workspace", "time"])
    op.create_table(
        "turn_texts",
        *_scoped(),
        sa.Column("entity", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("used", sa.Double, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_index("turn_texts_by_entity", "turn_texts", ["workspace", "entity"])
