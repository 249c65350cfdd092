"""Decides when a history is shortened, and what goes.

It is cut seldom and by a lot, because each cut loses the provider's cache. Old tool results go first, then the
assistant's messages, and the user's words last.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from contextengine.models.messages.pairing import Exchange
from contextengine.sdk.turn.history import CLEARED, DROPPED, FULL, WITHOUT_MEDIA, Cuts, History

AFTER_A_STEP = 0.7
"""The share of its room that the history has after a cut. The rest is for the turns to come."""

_WORTH_A_MISS = 20_000  # tokens freed. Reading these from the cache a dozen times costs as much as a miss.
_WORTH_FOLDING = 5000
_SUMMARY_TOKENS = 1100
_LATEST = 2  # the exchanges before the last, which a "yes" or a retry refers to
_A_TASK = 240  # characters


def summary_room(room: int) -> int:
    return min(_SUMMARY_TOKENS, room // 8)


def tokens_of(history: History, cuts: Cuts, room: int) -> int:
    """Without the summary."""
    return sum(history.tokens(*shown) for shown in history.shown(cuts) if shown[0] != history.last) + _claim(
        history, room
    )


def _claim(history: History, room: int) -> int:
    """The last exchange's tokens. Results too large to be shown whole count as half of the room."""
    tokens = history.tokens(history.last, FULL)
    return room // 2 if history.last != history.request.current and tokens > AFTER_A_STEP * room else tokens


def users_tokens(history: History, cuts: Cuts) -> int:
    return sum(history.tokens(place, form) for place, form in history.shown(cuts) if history.is_users(place))


def by_count(history: History, cuts: Cuts, threshold: int, keep: int) -> Cuts:
    """Folds all but the last messages once there are too many. An opening message long enough to be a task stays."""
    earlier = history.exchanges[: history.request.current]
    end = cuts.folded
    if sum(len(exchange.messages) for exchange in earlier[end:]) > threshold:
        end = max(end, _fold_point(earlier, min(keep, threshold)))
    forms = {place: form for place, form in cuts.forms.items() if not cuts.folded <= place < end}
    first = history.request.first
    if first < end and len(history.exchanges[first].text) > _A_TASK:
        forms.setdefault(first, FULL)
    return Cuts(end, forms, by_count=True)


def when_it_pays(history: History, cuts: Cuts, added: int, threshold: int, keep: int) -> Cuts | None:
    """Shortens finished turns, but not the last two. `added` is what their notes and tools would free too."""
    exchanges, current = history.exchanges, history.request.current
    previous = max((at for at in range(cuts.folded, current) if exchanges[at].role == "user"), default=0)
    end = min(previous, _fold_point(exchanges[:current], keep))
    if sum(len(exchange.messages) for exchange in exchanges[cuts.folded : current]) <= threshold:
        return None
    old = [place for place in range(cuts.folded, end) if not history.is_users(place)]
    cleared = {place: CLEARED for place in old if exchanges[place].results}
    left = sum(history.tokens(place, cleared.get(place, FULL)) for place in old)
    new = replace(cuts, forms={**cuts.forms, **cleared})
    new = _folded(history, new, end) if left > _WORTH_FOLDING else new
    before, after = (sum(history.tokens(*shown) for shown in history.shown(each)) for each in (cuts, new))
    return new if old and before - after + added >= max(_WORTH_A_MISS, after) else None


def to_fit(history: History, cuts: Cuts, room: int, share: float, score: Callable[[int], float]) -> Cuts:
    """Leaves a history that fits as it is, and cuts any other to this share of the room."""
    last, request, forms, folded = history.last, history.request, dict(cuts.forms), cuts.folded
    total = tokens_of(history, cuts, room) + summary_room(room) * bool(folded)
    if total <= room:
        return cuts

    def cut(place: int, form: str) -> None:
        nonlocal total
        if (saved := history.tokens(place, forms.get(place, FULL)) - history.tokens(place, form)) > 0:
            forms[place], total = form, total - saved

    def fold(end: int, target: float) -> None:
        nonlocal total, folded
        while total > target and folded < end:
            total += 0 if folded else summary_room(room)
            if history.is_users(folded):
                forms.setdefault(folded, FULL)
            else:
                total -= history.tokens(folded, forms.pop(folded, FULL))
            folded += 1

    def each(places: Sequence[int], form: str, target: float) -> None:
        for place in places:
            if total > target:
                cut(place, form)

    answered = [place for place in range(folded, last) if history.exchanges[place].results]
    each(sorted(answered, key=score), CLEARED, share * room)
    fold(last - _LATEST, share * room)
    users = [place for place, _ in history.shown(Cuts(folded, forms)) if history.is_users(place)]
    users = sorted((place for place in users if place not in (request.current, last)), key=score)
    each(users, WITHOUT_MEDIA, share * room)
    if last != request.current:  # the latest results are shortened before the user's words go
        total -= max(_claim(history, room) - room // 8, 0)
    latest = sum(history.tokens(at, forms.get(at, FULL)) for at in range(folded, last) if not history.is_users(at))
    if total - latest > (1 + share) / 2 * room:  # or the next few turns would each need a cut of their own
        each([place for place in users if place < folded and place != request.first], DROPPED, share * room)
    fold(last, room)
    each(sorted(users, key=lambda place: place == request.first), DROPPED, room)
    return Cuts(folded, forms, cuts.by_count and folded == cuts.folded)


def _folded(history: History, cuts: Cuts, end: int) -> Cuts:
    users = {place: FULL for place in range(cuts.folded, end) if history.is_users(place)}
    return Cuts(
        end, users | {at: form for at, form in cuts.forms.items() if at in users or not cuts.folded <= at < end}
    )


def _fold_point(earlier: Sequence[Exchange], keep: int) -> int:
    """Leaves at least `keep` messages, and starts them with the user's if there is one close by."""
    end, kept = len(earlier), 0
    while end and kept < keep:
        end -= 1
        kept += len(earlier[end].messages)
    close_by = range(end, max(end - keep // 2 - 1, 0), -1)
    return next((at for at in close_by if at == len(earlier) or earlier[at].role == "user"), end)
