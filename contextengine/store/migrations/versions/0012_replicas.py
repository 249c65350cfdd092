"""On PostgreSQL, records are searched by its own full-text index and by pgvector."""

from alembic import op

revision = "0012"
down_revision = "0011"

_STATEMENTS = (
    "DROP TABLE record_terms",
    """CREATE TABLE record_lexemes (
        seq bigint NOT NULL REFERENCES records ON DELETE CASCADE, shelf bigint NOT NULL, lexemes tsvector NOT NULL
    )""",
    "CREATE INDEX record_lexemes_by_record ON record_lexemes (seq)",
    "CREATE INDEX record_lexemes_by_shelf ON record_lexemes (shelf)",
    "CREATE INDEX record_lexemes_by_lexeme ON record_lexemes USING gin (lexemes) WITH (fastupdate = off)",
    "ALTER TABLE records ALTER vector TYPE halfvec USING NULL",
    "ALTER TABLE records ALTER vector SET STORAGE MAIN",
    # A long entity and a long key together are more than an index entry holds.
    "DROP INDEX records_by_key",
    "CREATE INDEX records_by_key ON records (workspace, entity) WHERE key IS NOT NULL",
)


def upgrade() -> None:
    if op.get_bind().dialect.name == "postgresql":
        for statement in _STATEMENTS:
            op.execute(statement)
