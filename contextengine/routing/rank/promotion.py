"""Keeps places near the top for the tools that a score alone would crowd out. It changes the scores in place."""

from collections.abc import Sequence

import numpy as np

from contextengine.routing.rank.scoring import Evidence
from contextengine.search.fusion import Scores, best

_STEP_PLACES = 8
_OVERTAKEN_PLACES = 5
_NEAR_A_STEP = 0.35
_JUST_ABOVE = 0.001


def seat(scores: Scores, evidence: Evidence, first_unaided: int | None, limit: int) -> None:
    """In order of right: the best tool, the one that would be first with no lessons, and each step's best."""
    first = int(scores.argmax())
    overtaken = [] if first_unaided in (None, first) else [first_unaided]
    _among_first(scores, [first, *overtaken, *_step_leaders(scores, evidence, first)], min(limit, _STEP_PLACES))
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


def _step_leaders(scores: Scores, evidence: Evidence, first: int) -> list[int]:
    """Of the steps that some tool suits. The step that the best tool serves needs its own least, so it comes last."""
    steps = range(1, len(evidence.rows))
    served = max(steps, key=lambda step: evidence.rows[step, first], default=0)
    leaders = []
    for step in sorted(steps, key=served.__eq__):
        leader = int(np.where(np.isfinite(scores), evidence.rows[step], -np.inf).argmax())
        near = evidence.nearness and evidence.nearness.rows[step, leader] >= _NEAR_A_STEP  # as in another language
        if near or evidence.lexical[step, leader] > 0:
            leaders.append(leader)
    return leaders


def _among_first(scores: Scores, wanted: Sequence[int], places: int) -> None:
    """As many of them as there are places for. The first of them is the best already, and stays so."""
    first, *seated = list(dict.fromkeys(wanted))[:places]
    others = [at for at in best(scores, places + 1) if at != first and at not in seated] if seated else []
    if len(others) > (room := places - 1 - len(seated)):
        scores[seated] = np.maximum(scores[seated], scores[others[room]] + _JUST_ABOVE)
        if scores.max() > scores[first]:
            put_first(scores, first)
