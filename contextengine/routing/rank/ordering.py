"""The one step that puts tools in order: by score, but for the places that are reserved."""

from collections.abc import Sequence
from math import inf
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
        # Where the places up to some point are all spoken for, the next goes to an item that is due by then.
        taken = enumerate(sorted(last_place.values()), start=len(order) + 1)
        due = next((place for at, place in taken if at == place), inf)
        item = next(item for item in waiting if last_place.get(item, inf) <= due)
        order.append(item)
        waiting.remove(item)
        last_place.pop(item, None)
    return order + waiting


def _can_be_kept(last_places: Sequence[int]) -> bool:
    return all(taken <= place for taken, place in enumerate(last_places, start=1))
