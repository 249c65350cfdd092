"""A trace says how much of its saving came from results, from scripts and from what the proxy added."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"

_PARTS = ("results", "rereads", "scripts", "additions")
_COUNTS = [f"{part}_saved{suffix}" for part in _PARTS for suffix in ("", "_fresh")]


def upgrade() -> None:
    for name in _COUNTS:
        op.add_column("traces", sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
    op.create_index("traces_by_saving", "traces", ["workspace", "started", "role", *_COUNTS])
