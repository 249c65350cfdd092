"""Makes PostgreSQL's types hold and order what SQLite's do, so that no query has to know the difference."""

import re
from collections.abc import Callable
from typing import Any

from sqlalchemy import JSON, BigInteger, Dialect, Integer, String
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.postgresql.asyncpg import PGDialect_asyncpg
from sqlalchemy.dialects.postgresql.base import PGTypeCompiler

URL = "postgresql+contextengine://"

# PostgreSQL's text cannot hold NUL. U+FDD0 is a noncharacter, which Unicode keeps for just such internal use.
_ESCAPE = "\ufdd0"
_ESCAPED = re.compile(f"{_ESCAPE}([0{_ESCAPE}])")


def _escaped(text: Any) -> Any:
    return text.replace(_ESCAPE, _ESCAPE * 2).replace("\0", f"{_ESCAPE}0") if isinstance(text, str) else text


def _unescaped(text: Any) -> Any:
    if isinstance(text, str) and _ESCAPE in text:
        return _ESCAPED.sub(lambda match: "\0" if match[1] == "0" else _ESCAPE, text)
    return text


class _AnyText(String):
    render_bind_cast = True

    def bind_processor(self, dialect: Dialect) -> Callable[[Any], Any]:
        return _escaped

    def result_processor(self, dialect: Dialect, coltype: object) -> Callable[[Any], Any]:
        return _unescaped


class _WideInteger(BigInteger):
    render_bind_cast = True


class _JsonText(JSON):
    """PostgreSQL's own `json` refuses the NaN that a server's definitions may hold."""

    render_bind_cast = True


class _TypeNames(PGTypeCompiler):
    def visit_TEXT(self, type_: Any, **kw: Any) -> str:
        """Ordered by code point, whatever the server's locale."""
        return 'TEXT COLLATE "C"'

    def visit_JSON(self, type_: Any, **kw: Any) -> str:
        return "TEXT"

    def visit_INTEGER(self, type_: Any, **kw: Any) -> str:
        return "BIGINT"


class LikeSqlite(PGDialect_asyncpg):
    supports_statement_cache = True
    supports_native_json_deserialization = False
    type_compiler_cls = _TypeNames
    colspecs = {**PGDialect_asyncpg.colspecs, String: _AnyText, Integer: _WideInteger, JSON: _JsonText}  # noqa: RUF012


registry.register("postgresql.contextengine", __name__, LikeSqlite.__name__)
