"""The one step that puts tools in order: by score, but for the places that are reserved."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Reserved(NamedTuple, Generic[T]):
    """These are to be among the first `places`."""

    items: Sequence[T]
    places: int


def ordered(by_score: Sequence[T], reserved: Sequence[Reserved[T]]) -> list[T]:
    """Moves each reserved item up no further than it has to go. Where places run out, the earlier reservation wins."""
    last_place: dict[T, int] = {}
    for items, places in reserved:
        for item in items:
            wanted = last_place | {item: min(places, last_place.get(item, places))}
            if _can_be_kept(sorted(wanted.values())):
                last_place = wanted
    waiting = list(dict.fromkeys([*by_score, *last_place]))
    order: list[T] = []
    while last_place:
        for item in waiting:
            others = (place - len(order) - 1 for other, place in last_place.items() if other != item)
            if _can_be_kept(sorted(others)):
                break
        order.append(item)
        waiting.remove(item)
        last_place.pop(item, None)
    return order + waiting


def _can_be_kept(last_places: Sequence[int]) -> bool:
    return all(taken <= place for taken, place in enumerate(last_places, start=1))
