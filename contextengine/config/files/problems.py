"""Puts a validation failure into words that name the key and the remedy, and never quote a value."""

import re
from collections.abc import Iterable, Mapping
from difflib import SequenceMatcher

from pydantic import BaseModel, ValidationError

from contextengine.core.names import nearest

_MIN_SIMILARITY = 0.75
# A rule under a name that is not ours must not be passed over in silence.
_RULE_WORDS = {"deny": ("den", "block", "disallow", "exclude", "forbid"), "allow": ("allow", "whitelist", "include")}


def describe(error: ValidationError, model: type[BaseModel], elsewhere: Mapping[str, str] | None = None) -> str:
    """`elsewhere` says where keys that are not this model's do belong."""
    problems = []
    for problem in error.errors():
        place = ".".join(str(part) for part in problem["loc"])
        if problem["type"] != "extra_forbidden":
            message = problem["msg"].removeprefix("Value error, ").replace("a valid tuple", "a list")
            problems.append(f'"{place}": {message}' if place else message)
        elif elsewhere and place in elsewhere:
            problems.append(f'"{place}" belongs {elsewhere[place]}')
        else:
            close = nearest(place, model.model_fields, limit=1)
            problems.append(f'"{place}" is not known' + (f'; did you mean "{close[0]}"?' if close else "; remove it"))
    return "; ".join(problems)


def intended_key(key: str, known: Iterable[str]) -> str | None:
    """The known key that this is a typo of. Stricter than `nearest`, since other programs keep keys in the file."""
    written = folded(key)
    by_folded = {folded(name): name for name in reversed(list(known))}
    for close in nearest(written, by_folded):
        if sorted(written) == sorted(close) or SequenceMatcher(None, written, close).ratio() >= _MIN_SIMILARITY:
            return by_folded[close]
    return next((rule for rule, words in _RULE_WORDS.items() if rule in by_folded and written.startswith(words)), None)


def folded(key: str) -> str:
    """The key without its case, spaces, dashes and underscores."""
    return re.sub(r"[\s_-]", "", key[:100]).casefold()
