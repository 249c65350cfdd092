"""The one way that scores on different scales are combined."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.float32]


def fuse(*weighted: tuple[float, Scores]) -> Scores:
    """A weighted sum of z-scores. Unlike rank fusion, it keeps how far ahead a clear winner is."""
    total = np.zeros(len(weighted[0][1]), dtype=np.float32)
    for weight, scores in weighted:
        if len(scores) and (spread := scores.std()) > 0:
            total += weight * (scores - scores.mean()) / spread
    return total


def weighted_sum(features: Mapping[str, Scores], weights: Mapping[str, float]) -> Scores:
    """A linear model's scores. A script in `benchmarks/` fits each set of weights."""
    return np.asarray(sum(weight * features[name] for name, weight in weights.items()), dtype=np.float32)


def best(scores: Scores, limit: int) -> list[int]:
    """The positions of the highest scores, best first; ties go to the earlier."""
    near = np.arange(len(scores))
    if 0 < 4 * limit < len(scores):  # spares sorting them all
        least = np.partition(scores, -limit)[-limit]
        near = np.concatenate([np.flatnonzero(scores > least), np.flatnonzero(scores == least)[:limit]])
    return near[np.argsort(-scores[near], kind="stable")[:limit]].tolist()  # type: ignore[no-any-return]
