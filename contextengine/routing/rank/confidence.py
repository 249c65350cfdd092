"""Whether the best tools are likely to be right, or only the least wrong.

Scores are relative, so some tool always has the best. Cosines and shared words are not. The weights are rounded from
a logistic regression between requests that found a right tool and the same requests without their servers.
"""

import math
from typing import Literal

import numpy as np

from contextengine.routing.index.tool_index import ToolIndex
from contextengine.routing.rank.scoring import Signals
from contextengine.routing.rank.wording import with_synonyms
from contextengine.search.analyser import terms
from contextengine.search.bm25 import idf
from contextengine.search.fusion import Scores, best

Confidence = Literal["good", "weak", "none"]

_LEADERS = 3
_COSINE_WEIGHT = 8.0
_WORD_COSINE_WEIGHT = 6.0
_SHARED_WEIGHT = 1.5
_UNRELATED = 2.8
_FEW_SHARED = 0.3
_LEXICAL_SHARED_WEIGHT = 3.5
_LEXICAL_NAME_WEIGHT = 2.5
# The more tools there are, the nearer the nearest is by chance, so the threshold rises between these sizes of catalog.
_SIZES = (50, 500)
_THRESHOLDS = (4.8, 6.2)
_LEXICAL_THRESHOLDS = (1.7, 2.4)


def confidence(index: ToolIndex, signals: Signals, scores: Scores) -> Confidence:
    allowed = np.isfinite(scores)
    leaders = [at for at in best(scores, _LEADERS) if allowed[at]]
    words = set(signals.words)
    # The best BM25 score, in units of the highest idf, and scaled down for a long request, which matches more easily.
    shared = signals.lexical[0][leaders].max() / idf(len(index.tools), 0) / math.sqrt(max(len(words), 1))
    nearness = signals.nearness
    if nearness and nearness.tool_vectors.known[leaders[0]]:
        whole, by_step = nearness.rows[0][leaders].max(), nearness.rows[:, allowed].max(axis=1).mean()
        by_word = nearness.by_word[allowed].max()
        strength = _COSINE_WEIGHT * (whole + by_step) / 2 + _WORD_COSINE_WEIGHT * by_word + _SHARED_WEIGHT * shared
        unrelated, thresholds = strength < _UNRELATED and shared < _FEW_SHARED, _THRESHOLDS
    else:
        names = [set(terms(f"{index.tools[at].server} {index.tools[at].original}")) for at in leaders]
        alike = with_synonyms(words)
        of_name = max(len(name & alike) / max(len(name), 1) for name in names)
        strength = _LEXICAL_SHARED_WEIGHT * shared + _LEXICAL_NAME_WEIGHT * of_name
        unrelated, thresholds = not shared, _LEXICAL_THRESHOLDS
    if unrelated:
        return "none"
    return "good" if strength >= np.interp(math.log(allowed.sum()), np.log(_SIZES), thresholds) else "weak"
