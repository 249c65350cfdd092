"""Regular expressions from a model, which cannot run away."""

import math
import re
import time

import regex

from contextengine.core.background import checkpoint
from contextengine.core.errors import CallRefused

_SELECTOR_SECONDS = 10.0
_SEARCH_SECONDS = 2.0
_MAX_UNROLLED = 50_000
_REPEAT = re.compile(r"([)}]?)(?:\{(\d+)|\+)")


class TooSlow(CallRefused):
    def __init__(self) -> None:
        super().__init__("The selector took too long and was stopped. Use a simpler one, without nested repeats.")


class Deadline:
    def __init__(self) -> None:
        self._end = time.monotonic() + _SELECTOR_SECONDS

    def check(self) -> None:
        checkpoint()
        if time.monotonic() > self._end:
            raise TooSlow


class Pattern:
    def __init__(self, source: str, deadline: Deadline, flags: int = 0) -> None:
        if _unrolled(source) > _MAX_UNROLLED:
            raise CallRefused(f"The regular expression's repeat counts multiply to over {_MAX_UNROLLED:,}. Use + or *.")
        try:
            self._compiled = regex.compile(source, flags, cache_pattern=False)
        except (regex.error, RecursionError, OverflowError, KeyError, ValueError) as error:
            raise CallRefused(f"The regular expression is not valid: {error}.") from error
        self._deadline = deadline

    def search(self, text: str, start: int = 0, *, whole: bool = False) -> tuple[int, int] | None:
        self._deadline.check()
        find = self._compiled.fullmatch if whole else self._compiled.search
        try:
            found = find(text, start, concurrent=True, timeout=_SEARCH_SECONDS)
        except (TimeoutError, MemoryError) as error:
            raise TooSlow from error
        return found.span() if found else None

    def fullmatch(self, text: str) -> bool:
        return self.search(text, whole=True) is not None


def _unrolled(source: str) -> int:
    """At most how many copies of a part compiling makes. No timeout covers that, and it can take gigabytes."""
    repeats = [(nested, int(least or 2)) for nested, least in _REPEAT.findall(re.sub(r"\s+", "", source))]
    widest = max((least for nested, least in repeats if not nested), default=1)
    return max(widest, 1) * math.prod(max(least, 1) for nested, least in repeats if nested)
