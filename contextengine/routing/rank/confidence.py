"""Whether the best tools are likely to be right, or only the least wrong.

The weights are rounded from a logistic regression between requests that found a right tool and the same requests
without their servers.
"""

from typing import Literal

import numpy as np

from contextengine.routing.index.tool_index import ToolIndex
from contextengine.routing.rank.signals import Signals
from contextengine.routing.rank.wording import with_synonyms
from contextengine.search.analyser import terms
from contextengine.search.bm25 import idf
from contextengine.search.fusion import Scores, best
from contextengine.search.relevance import Bar, shared_words

Confidence = Literal["good", "weak", "none"]

_LEADERS = 3
_SIZES = (50, 500)  # in tools
_BY_MEANING = Bar({"cosine": 8.0, "word_cosine": 6.0, "shared": 1.5}, (4.8, 6.2), _SIZES)
_BY_WORDS = Bar({"shared": 3.5, "name": 2.5}, (1.7, 2.4), _SIZES)
_UNRELATED = 2.8
_FEW_SHARED = 0.3


def confidence(index: ToolIndex, signals: Signals, scores: Scores) -> Confidence:
    allowed = np.isfinite(scores)
    leaders = [at for at in best(scores, _LEADERS) if allowed[at]]
    words = set(signals.words)
    shared = shared_words(signals.lexical[0][leaders].max() / idf(len(index.tools), 0), len(words))
    similarities = signals.similarities
    if similarities and similarities.tool_vectors.known[leaders[0]]:
        whole, by_step = similarities.rows[0][leaders].max(), similarities.rows[:, allowed].max(axis=1).mean()
        by_word = similarities.by_word[allowed].max()
        bar, measures = _BY_MEANING, {"cosine": (whole + by_step) / 2, "word_cosine": by_word, "shared": shared}
        unrelated = bar.strength(measures) < _UNRELATED and shared < _FEW_SHARED
    else:
        names = [set(terms(f"{index.tools[at].server} {index.tools[at].original}")) for at in leaders]
        alike = with_synonyms(words)
        of_name = max(len(name & alike) / max(len(name), 1) for name in names)
        bar, measures = _BY_WORDS, {"shared": shared, "name": of_name}
        unrelated = not shared
    if unrelated:
        return "none"
    return "good" if bar.is_reached(measures, int(allowed.sum())) else "weak"
