"""Large JSON values: their size, the paths into them, and their outline."""

from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

from contextengine.core.payloads import compact


class Detail(NamedTuple):
    """How much an outline shows."""

    items: int
    keys: int
    characters: int
    depth: int


DETAILS = (
    Detail(20, 100, 2000, 12),
    Detail(10, 100, 500, 10),
    Detail(5, 100, 200, 8),
    Detail(3, 60, 120, 6),
    Detail(2, 40, 60, 5),
    Detail(1, 30, 40, 4),
    Detail(1, 20, 24, 3),
    Detail(1, 8, 24, 3),
    Detail(1, 20, 16, 1),
    Detail(1, 4, 16, 1),
)
_LONGEST_KEY = 200


def children(value: list[Any] | dict[str, Any]) -> Iterable[tuple[str | int, Any]]:
    return value.items() if isinstance(value, dict) else enumerate(value)


def child_path(path: str, key: str | int) -> str:
    if isinstance(key, int):
        return f"{path}[{key}]"
    if len(key) > _LONGEST_KEY:
        return f"{path}.*"
    return f"{path}.{key}" if key.isascii() and key.isidentifier() else f"{path}[{compact(key)}]"


def is_within(value: Any, characters: int) -> bool:
    """Whether its JSON is about this short. It looks no further than it must, however large the value."""
    pending = [value]
    for item in pending:
        if isinstance(item, (str, list, dict)):
            characters -= len(item) + 2
            if characters < 0:
                return False
            if not isinstance(item, str):
                pending += item
            if isinstance(item, dict):
                pending += item.values()
        else:
            characters -= 4
    return characters >= 0


def outline(value: Any, detail: Detail, characters: int) -> str | None:
    """JSON with the same shape, where `…` says what is left out. None if even that is longer than `characters`."""

    def cut(item: Any, depth: int) -> Any:
        nonlocal characters
        characters -= 2
        if characters < 0:
            raise OverflowError
        if isinstance(item, str):
            more = len(item) - detail.characters
            characters -= min(len(item), detail.characters)
            return f"{item[: detail.characters]}… {more:,} more characters" if more > 24 else item
        if not isinstance(item, (list, dict)) or not item:
            return item
        noun, most = ("keys", detail.keys) if isinstance(item, dict) else ("items", detail.items)
        if depth == detail.depth:
            return f"… {len(item):,} {noun}"
        if isinstance(item, dict) and len(item) > 2 * DETAILS[0].keys:  # a table keyed by id, not a record
            most = max(most // 8, detail.items)
        rest = [f"{len(item) - most:,} more {noun}"] if len(item) > most else []
        if isinstance(item, list):
            return [cut(child, depth + 1) for child in item[:most]] + [f"… {note}" for note in rest]
        kept = {key[:_LONGEST_KEY]: cut(child, depth + 1) for key, child in islice(item.items(), most)}
        return kept | {"…": rest[0]} if rest else kept

    try:
        return compact(cut(value, 0))
    except OverflowError:
        return None
