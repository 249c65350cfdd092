"""Traces, what they mention, and the ledger of model calls."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_TOKEN_COUNTS = ("tools", "memory", "history", "results", "other", "trimmed")
_COUNTS = (*_TOKEN_COUNTS, "direct", "direct_fresh", "proxied", "proxied_fresh", "answers", "list_changes")
_USAGE = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


def upgrade() -> None:
    op.create_table(
        "traces",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("role", sa.Text),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("server", sa.Text),
        sa.Column("started", sa.Double, nullable=False),
        sa.Column("microseconds", sa.BigInteger, nullable=False),
        sa.Column("failed", sa.Boolean, nullable=False),
        sa.Column("followed", sa.Boolean, nullable=False),
        sa.Column("bytes", sa.BigInteger, nullable=False),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in _COUNTS),
        sa.Column("query", sa.Text),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_index("traces_by_time", "traces", ["workspace", "started", "role", "bytes", *_COUNTS])
    op.create_index(
        "traces_by_name",
        "traces",
        ["workspace", "kind", "server", "name", "started", "role", "microseconds", "failed", "followed"],
    )
    op.create_table(
        "trace_mentions",
        sa.Column("trace_id", sa.Text, sa.ForeignKey("traces.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("value", sa.Text, primary_key=True),
    )
    op.create_index("trace_mentions_by_value", "trace_mentions", ["kind", "value"])
    op.create_table(
        "model_calls",
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("role", sa.Text),
        sa.Column("purpose", sa.Text, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in _USAGE),
        sa.Column("usd", sa.Double),
    )
    op.create_index("model_calls_by_time", "model_calls", ["workspace", "time"])
