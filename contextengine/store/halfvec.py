"""A column of half-precision vectors: pgvector's `halfvec` on PostgreSQL, and plain bytes on SQLite."""

from sqlalchemy.types import UserDefinedType


class HalfVector(UserDefinedType[bytes]):
    cache_ok = True
