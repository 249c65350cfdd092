"""Values on their way out of a script. A large one takes time, so this belongs off the event loop."""

import math
from datetime import date, time
from typing import Any

from contextengine.core.payloads import MAX_NESTING

MAX_OUTPUT = 4_000_000
"""In characters: of all that is printed, of the last expression, and of one call's arguments."""


def from_sandbox(value: Any) -> Any:
    """As JSON would hold it. The size is counted on the way, since a list of shared lists is small only in memory."""
    room = MAX_OUTPUT
    shared: dict[tuple[int, int], tuple[Any, Any, int]] = {}

    def plain(item: Any, depth: int) -> Any:
        """A container that was met before is counted again, but not walked again."""
        nonlocal room
        if not isinstance(item, dict | list | tuple):
            return converted(item, depth)
        if (key := (id(item), depth)) in shared and shared[key][2] <= room:
            room -= shared[key][2]
        else:
            before = room
            shared[key] = item, converted(item, depth), before - room  # the item is kept, so that its id stays its own
        return shared[key][1]

    def converted(item: Any, depth: int) -> Any:
        nonlocal room
        room -= 2 + (len(item) if isinstance(item, str | bytes) else item.bit_length() // 3 if type(item) is int else 0)
        if room < 0 or depth > MAX_NESTING:
            raise ValueError(f"A value passes the output limit of {MAX_OUTPUT:,} characters or {MAX_NESTING} levels.")
        if isinstance(item, str) and item.startswith("<coroutine external_future("):
            raise ValueError("A call lacks its `await`. Write `await call(...)`.")
        if isinstance(item, dict):
            return {str(plain(key, depth + 1)): plain(part, depth + 1) for key, part in item.items()}
        if isinstance(item, list | tuple | set | frozenset):
            return [plain(part, depth + 1) for part in item]
        if isinstance(attributes := getattr(item, "attributes", None), dict):  # an instance of the script's own class
            return plain(attributes, depth + 1)
        if isinstance(item, int):
            str(item)  # raises ValueError past Python's limit on digits, as encoding it later would
        if item is None or isinstance(item, str | int) or (isinstance(item, float) and math.isfinite(item)):
            return item
        return item.isoformat() if isinstance(item, date | time) else str(item)

    return plain(value, 0)
