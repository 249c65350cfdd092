"""Turns a JSON, JSON-with-comments or TOML file into an object, or says where it is broken."""

import json
import re
from pathlib import Path
from typing import Any, Self

from contextengine.core.errors import ConfigError
from contextengine.core.payloads import MAX_NESTING, Json, too_deep

MAX_BYTES = 64 * 1024 * 1024  # Claude Code keeps its history in the same file as its servers
_MAX_LENIENT_CHARACTERS = 256 * 1024  # json5 takes seconds for this much

TOKEN = re.compile(
    r"""(?P<comment>//[^\r\n]*|/\*.*?(?:\*/|\Z))"""
    r"""|(?P<string>"(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?)"""
    r"""|[{}\[\]:,]|[^\s\ufeff{}\[\]:,"'/]+""",
    re.DOTALL,
)
BACKSLASH_REMEDY = r"A Windows path needs each backslash doubled (C:\\Users\\me), or forward slashes."
_ESCAPE = re.compile(r"""\\(?:u[0-9a-fA-F]{4}|["'\\/bfnrt]|(?P<stray>.))""", re.DOTALL)
_CURLY_QUOTES = "“”„‘’"


class Repeated:
    """Stands for a key that was given twice with different values, so that only what reads that key fails."""


REPEATED = Repeated()


class WrittenNumber(float):
    """A number that remembers its spelling: as an argument, 3.10 is not 3.1."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = str(text)
        return number


def read_text(path: Path) -> str:
    """A file's text, with its byte-order mark and line ends kept for callers that write it back."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ConfigError(f"{path} is over {MAX_BYTES >> 20} MB, too large for a config. Check the path.")
        text = content.decode("utf-8")
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ConfigError(f"{path} is not UTF-8 text (Windows tools often write UTF-16). Save it as UTF-8.")
    return text


def is_toml(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def parse(text: str, path: Path) -> Json:
    """A file with nothing in it gives an empty object."""
    text = text.removeprefix("\ufeff")
    try:
        document = _toml(text, path) if is_toml(path) else _json(text, path)
        if too_deep(document):
            raise RecursionError
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply (the limit is {MAX_NESTING} levels). Check the path.") from None
    if not isinstance(document, dict):
        raise ConfigError(f'{path} must hold an object such as {{"mcpServers": {{...}}}}.')
    return document


def refuse_repeats(value: Any, place: str = "") -> None:
    if value is REPEATED:
        subject = f'"{place}"' if place else "it"
        raise ConfigError(f"{subject} is given twice, with different values; remove or rename one")
    if isinstance(value, dict):
        for key, item in value.items():
            refuse_repeats(item, f"{place}.{key}" if place else key)


def _json(text: str, path: Path) -> Any:
    try:  # hundreds of times faster than json5, and this is on the way to the first answer
        return json.loads(text, object_pairs_hook=_object, parse_float=WrittenNumber)
    except ValueError as error:
        if len(text) > _MAX_LENIENT_CHARACTERS:
            limit = f"Over {_MAX_LENIENT_CHARACTERS >> 10} KB, a file must be plain JSON with no comments."
            raise ConfigError(f"{path}: {error}. {limit}") from None
    tokens = [token for token in TOKEN.finditer(text) if not token["comment"]]
    if not tokens:
        return {}
    import json5

    try:
        document = json5.loads(text, object_pairs_hook=_object, parse_float=WrittenNumber)
    except ValueError as error:
        place = re.search(r":(\d+) .* column (\d+)", str(error), re.DOTALL)
        line, column = map(int, place.groups()) if place else (1, 1)
        raise _syntax_error(path, text, line, column) from None
    for token in tokens:  # json5 would drop these backslashes without a word
        if stray := next((escape for escape in _ESCAPE.finditer(token[0]) if escape["stray"]), None):
            line = text.count("\n", 0, token.start() + stray.start()) + 1
            raise ConfigError(f"{path}: line {line}: a single backslash. {BACKSLASH_REMEDY}")
    return document


def _toml(text: str, path: Path) -> Json:
    import tomllib

    try:
        return tomllib.loads(text, parse_float=WrittenNumber)
    except ValueError as error:
        problem, _, where = str(error).partition(" (at ")
        line, column = map(int, re.findall(r"\d+", where) or (text.count("\n") + 1, 1))
        raise _syntax_error(path, text, line, column, problem) from None


def _syntax_error(path: Path, text: str, line: int, column: int, problem: str = "") -> ConfigError:
    """Never quotes the line, which may hold a secret."""
    lines = text.split("\n")
    written = lines[min(line, len(lines)) - 1]
    rest = "\n".join([written[column - 1 :], *lines[line:]]).strip()
    if any(quote in written for quote in _CURLY_QUOTES):
        cause = 'curly quotes, as word processors type them. Replace them with straight ones (").'
    elif re.search(r"(?<!\\)\\(?![\\\"])", written) or re.search(r'[A-Za-z]:\\.*\\"', written):
        cause = f"a single backslash. {BACKSLASH_REMEDY}"
    elif written.lstrip().startswith("```"):
        cause = "a Markdown fence was pasted with the text. Remove the lines with ```."
    elif problem and "\u00a0" in written:
        cause = "a no-break space, as web pages have them. Type a plain space in its place."
    elif problem and "\r" in written.rstrip("\r"):
        cause = "its lines end in a bare carriage return. Save it with LF or CRLF line ends."
    elif problem:
        cause = f"{problem}. Correct the TOML there."
    elif not rest:
        cause = "the file ends too early. Look for a missing closing bracket or quote."
    elif written.lstrip().startswith("#"):
        cause = "a comment starts with // here, not with #."
    elif re.match(r"\s*(\[mcp_servers|\w+ *=)", written):
        cause = "this looks like TOML. Give the file a name that ends in .toml."
    else:
        cause = "unexpected text. Look for a missing or extra comma, quote or bracket just before it."
    return ConfigError(f"{path}: line {line}, column {column}: {cause}")


def _object(pairs: Any) -> Json:
    members: Json = {}
    for key, value in pairs:
        members[key] = REPEATED if key in members and members[key] != value else value
    return members
