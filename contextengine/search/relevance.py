"""Whether a match is good in itself, or only the least bad. Routing, the prompt hook and documents all ask it here.

A ranking's scores are relative, so something always comes first. Cosines and shared words are not.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from contextengine.search.fusion import Scores

Measures = Mapping[str, Any]
"""Absolute measures of a match by name, each a number, or an array with a number for each candidate."""
Mask = NDArray[np.bool_]

_SHARE_OF_THE_BEST = 0.55


@dataclass(frozen=True)
class Bar:
    """What a weighted sum of measures has to reach.

    The more there is to search, the nearer the nearest is by chance. So a bar may have two thresholds, and then rises
    from one to the other between two sizes.
    """

    weights: Mapping[str, float]
    thresholds: tuple[float, ...]
    sizes: tuple[int, ...] = ()

    def strength(self, measures: Measures) -> Any:
        return sum(weight * measures[name] for name, weight in self.weights.items())

    def threshold(self, size: int = 1) -> float:
        if not self.sizes:
            return self.thresholds[0]
        return np.interp(math.log(max(size, 1)), np.log(self.sizes), self.thresholds)

    def is_reached(self, measures: Measures, size: int = 1) -> Any:
        return self.strength(measures) >= self.threshold(size)


def shared_words(score: Any, query_length: float) -> Any:
    """A BM25 score in units of the rarest word, scaled down for a long query, which matches more easily."""
    return score / math.sqrt(max(query_length, 1))


def near_the_best(closeness: Scores) -> Mask:
    """Beside a close match, a loose one is noise."""
    return np.asarray(closeness >= _SHARE_OF_THE_BEST * closeness.max())
