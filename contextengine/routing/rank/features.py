"""A tool's features for a request, and the weights that add them up to its score.

`benchmarks/routing_weights.py` fits the weights, and shows what each feature is worth.
"""

import numpy as np

from contextengine.routing.index.tool_index import ToolIndex
from contextengine.routing.rank.signals import Signals, damped, word_scores
from contextengine.search.fusion import Scores

WEIGHTS = {
    "words": 0.20,
    "closest_step": 0.58,
    "leads_step": 0.51,
    "server": 0.23,
    "server_best": 0.85,
    "server_size": -1.20,
    "prerequisite": 0.72,
}


def features(index: ToolIndex, signals: Signals) -> dict[str, Scores]:
    """docs/ranking.md says what each one means."""
    whole, long = signals.rows[0], signals.length
    closest = (damped(signals.lexical.max(axis=0)) + damped(word_scores(index.names, signals.words))) / 2
    if signals.similarities:
        closest = signals.z_scores(signals.similarities.rows.max(axis=0), closest)
    behind_leaders = signals.rows - signals.rows.max(axis=1, keepdims=True)
    sizes = np.bincount(index.servers)
    server_best = np.full(len(sizes), -np.inf, dtype=np.float32)
    np.maximum.at(server_best, index.servers, whole)
    return {
        "words": damped(signals.lexical[0]),
        "closest_step": closest,
        "leads_step": (1 - long) * behind_leaders.max(axis=0),
        "server": (np.bincount(index.servers, whole) / sizes)[index.servers],
        "server_best": long * server_best[index.servers],
        "server_size": long * np.log(sizes)[index.servers],
        "prerequisite": _prerequisite(index, (whole + signals.rows.max(axis=0)) / 2),
    }


def _prerequisite(index: ToolIndex, match: Scores) -> Scores:
    """How far a tool is behind one that needs it, as far as that one is likely to be wanted."""
    first, later = index.prerequisites.first, index.prerequisites.later
    wanted = np.exp((match[later] - match.max()) / 2)
    behind = np.zeros_like(match)
    np.maximum.at(behind, first, index.prerequisites.share * wanted * (match[later] - match[first]))
    return behind
