"""The page of a passage from a PDF, and what was left out of a source."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.add_column("passages", sa.Column("page", sa.Integer))
    op.add_column("corpus_sources", sa.Column("omitted", sa.Text))
