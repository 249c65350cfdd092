"""How downstream tools and prompts are named, and how a misspelt name finds its way."""

import difflib
import re
import unicodedata
from collections.abc import Iterable

from contextengine.core.payloads import digest

# Leaves room for the prefix that clients add, within their limits of 60 to 64.
MAX_NAME_LENGTH = 44
SEPARATORS = ("__", ".")
_HASH_LENGTH = 6
_SHORT_PREFIX = 14
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]+")


def qualify(prefix: str, name: str, separator: str = "__", longest: int = MAX_NAME_LENGTH) -> str:
    """`prefix__name`. One that had to change ends in a hash of the pair, so it never depends on other names.

    A changed name is the same whatever `longest` is, so a tool has the same spellings in every client.
    """
    joined = f"{prefix}__{name}" if prefix else name
    ambiguous = "__" in prefix or prefix.endswith("_")
    if len(joined) <= longest and not ambiguous and not _UNSAFE.search(joined):
        return f"{prefix}{separator}{name}" if prefix else name
    head = f"{_short(prefix)}{separator}" if prefix else ""
    room = MAX_NAME_LENGTH - _HASH_LENGTH - 1 - (len(_short(prefix)) + 2 if prefix else 0)
    return f"{head}{_safe(name)[:room]}_{digest([prefix, name])[:_HASH_LENGTH]}"


def spellings(prefix: str, name: str) -> tuple[str, ...]:
    """Every spelling that a call may use."""
    listed = [qualify(prefix, name, separator) for separator in SEPARATORS]
    literal = [f"{prefix}{separator}{name}" if prefix else name for separator in SEPARATORS]
    return tuple(dict.fromkeys(listed + literal))


def may_belong(name: str, prefix: str) -> bool:
    """Whether a server with this prefix could have the name, before its list is known."""
    heads = tuple(head + separator for head in (prefix, _short(prefix)) for separator in SEPARATORS)
    return not prefix or name.startswith(heads)


def nearest(name: str, candidates: Iterable[str], limit: int = 3) -> list[str]:
    by_folded = {candidate.casefold(): candidate for candidate in candidates}
    return [by_folded[match] for match in difflib.get_close_matches(name[:200].casefold(), by_folded, limit)]


def _short(prefix: str) -> str:
    return _safe(prefix)[:_SHORT_PREFIX].rstrip("_") or "server"


def _safe(text: str) -> str:
    unaccented = "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))
    return re.sub("_+", "_", _UNSAFE.sub("_", unaccented)).strip("_")
