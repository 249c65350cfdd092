"""Keeps places near the top for the tools that a score alone would crowd out. It changes the scores in place."""

from collections.abc import Sequence

import numpy as np

from contextengine.routing.rank.scoring import Signals
from contextengine.search.fusion import Scores, best

_STEP_PLACES = 8
_OVERTAKEN_PLACES = 5
_NEAR_A_STEP = 0.35
_JUST_ABOVE = 0.001


def promote(scores: Scores, signals: Signals, first_unaided: int | None, limit: int) -> None:
    """Moves these into the top places: the best tool, the one that past use overtook, and each step's best."""
    first = int(scores.argmax())
    overtaken = [] if first_unaided in (None, first) else [first_unaided]
    _among_first(scores, [first, *overtaken, *_step_leaders(scores, signals, first)], min(limit, _STEP_PLACES))
    if overtaken:
        _among_first(scores, [first, *overtaken], min(limit, _OVERTAKEN_PLACES))


def put_first(scores: Scores, position: int) -> None:
    scores[position] = scores.max() + _JUST_ABOVE


def lift_named(scores: Scores, names: Sequence[Sequence[int]]) -> bool:
    """Puts the named tools above all others. Namesakes keep their order."""
    top = scores.max()
    allowed = [found for namesakes in names if (found := [at for at in namesakes if np.isfinite(scores[at])])]
    for namesakes in allowed:
        scores[namesakes] = top + 1 + 1 / (2 + scores[namesakes].max() - scores[namesakes])
    return bool(allowed)


def _step_leaders(scores: Scores, signals: Signals, first: int) -> list[int]:
    """Each step's best tool, where one suits it. The step that the top tool already covers goes last."""
    steps = range(1, len(signals.rows))
    served = max(steps, key=lambda step: signals.rows[step, first], default=0)
    leaders = []
    for step in sorted(steps, key=lambda step: step == served):
        leader = int(np.where(np.isfinite(scores), signals.rows[step], -np.inf).argmax())
        near = signals.nearness and signals.nearness.rows[step, leader] >= _NEAR_A_STEP  # as in another language
        if near or signals.lexical[step, leader] > 0:
            leaders.append(leader)
    return leaders


def _among_first(scores: Scores, wanted: Sequence[int], places: int) -> None:
    """As many of them as there are places for. The first of them is the best already, and stays so."""
    first, *promoted = list(dict.fromkeys(wanted))[:places]
    others = [at for at in best(scores, places + 1) if at != first and at not in promoted] if promoted else []
    if len(others) > (room := places - 1 - len(promoted)):
        scores[promoted] = np.maximum(scores[promoted], scores[others[room]] + _JUST_ABOVE)
        if scores.max() > scores[first]:
            put_first(scores, first)
