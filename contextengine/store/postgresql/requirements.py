"""What the store needs of a server, checked once at the start."""

import logging
import time

import asyncpg

from contextengine.core.errors import StoreError

log = logging.getLogger(__name__)

_CLOCK_SECONDS = 1.0


async def check(connection: asyncpg.Connection, name: str, lock: int) -> None:
    if (encoding := connection.get_settings().server_encoding) not in ("UTF8", "SQL_ASCII"):
        raise StoreError(f"The database {name} stores {encoding}, and so not every text. Create it with ENCODING UTF8.")
    if not await vector_schema(connection):
        await _add_pgvector(connection, name, lock)
    before = time.time()
    theirs = await connection.fetchval("SELECT extract(epoch FROM clock_timestamp())::float8")
    if (off := max(before - theirs, theirs - time.time())) > _CLOCK_SECONDS:
        log.warning("The database's clock is %.0f s from this one. Erasure needs replicas to agree; run NTP.", off)


async def vector_schema(connection: asyncpg.Connection) -> str | None:
    """Where pgvector's types are, if the connection sees them."""
    query = "SELECT nspname FROM pg_type JOIN pg_namespace n ON n.oid = typnamespace WHERE pg_type.oid = to_regtype($1)"
    schema: str | None = await connection.fetchval(query, "halfvec")
    return schema


async def _add_pgvector(connection: asyncpg.Connection, name: str, lock: int) -> None:
    cause = "it is older, or in a schema that is not on the search_path"
    try:
        await connection.execute(f"SELECT pg_advisory_xact_lock({lock}); CREATE EXTENSION IF NOT EXISTS vector")
    except asyncpg.PostgresError as error:
        cause = error.message
    if not await vector_schema(connection):
        raise StoreError(
            f"The database {name} needs pgvector 0.7 or later ({cause}). Install it on the server, "
            "and run `CREATE EXTENSION vector` in this database as a superuser."
        )
