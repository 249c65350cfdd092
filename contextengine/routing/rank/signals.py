"""How well every indexed tool matches a request and each of its steps, in words and in meaning. It does no I/O."""

import math
from collections.abc import Sequence

import numpy as np

from contextengine.models.embedder import QueryVectors
from contextengine.routing.index.tool_index import ToolIndex, ToolVectors
from contextengine.routing.rank.wording import SYNONYMS
from contextengine.routing.usage.past_use import LearnedVectors, PastUse
from contextengine.search.analyser import terms
from contextengine.search.bm25 import Bm25
from contextengine.search.fusion import Scores, fuse
from contextengine.search.vectors import cosines, unit

_MEANING_SHARE = 0.7
_WORD_MEANING_SHARE = 0.2
_SYNONYM_SHARE = 0.5
# The suites hold no use to fit these two on, so `benchmarks/routing.py --only learning` judges them.
_USED_MEANING_WEIGHT = 1.4
_USED_WORDS_WEIGHT = 0.1  # beside a model, whose vectors learn most of the same
_SHORT, _LONG = 120, 900  # in bytes, of which a word has about as many in Chinese as in English
_OUTLIER = 4.0
_NO_SPREAD = 0.01


class Similarities:
    """The cosines of a request with every tool."""

    def __init__(self, tool_vectors: ToolVectors, queries: Sequence[QueryVectors]) -> None:
        whole = queries[0]
        self.tool_vectors = tool_vectors
        self.request = whole.vector
        # One word can name a need that the rest of the sentence drowns, so each is compared with the tools too.
        self.words = unit(whole.word_vectors[[bool(terms(word)) for word in whole.words]])
        near = cosines(np.concatenate([[query.vector for query in queries], self.words]), tool_vectors.vectors)
        self.rows = near[: len(queries)]
        self.by_word: Scores = near[len(queries) :].max(axis=0, initial=-1)

    def add_use(self, index: ToolIndex, learned: LearnedVectors) -> Scores:
        positions, moved, drift = learned.applied(index, self.tool_vectors, self.request)
        near = cosines(np.concatenate([[self.request], self.words]), moved)
        whole, by_word = near[0], near[1:].max(axis=0, initial=-1)
        drifts = cosines(drift, self.tool_vectors.vectors)
        drifts[positions] = cosines(drift, moved)
        spread, word_spread = (
            max(row[self.tool_vectors.known].std(), _NO_SPREAD) for row in (self.rows[0], self.by_word)
        )
        gains = _MEANING_SHARE * drifts / spread
        gains[positions] += _MEANING_SHARE * (whole - self.rows[0][positions]) / spread
        gains[positions] += _WORD_MEANING_SHARE * (by_word - self.by_word[positions]) / word_spread
        self.rows[:, positions] = np.maximum(self.rows[:, positions], whole)
        self.by_word[positions] = np.maximum(self.by_word[positions], by_word)
        return np.asarray(gains, dtype=np.float32)


class Signals:
    """Every tool's scores for a request. Row 0 is for the whole request, and each other for one of its steps."""

    def __init__(self, index: ToolIndex, texts: Sequence[str], similarities: Similarities | None) -> None:
        self._index = index
        self.words = terms(texts[0])
        size = len(texts[0].encode("utf-8", "replace"))
        self.length = float(np.interp(math.log(size or 1), np.log([_SHORT, _LONG]), (0, 1)))
        """From 0 for a short request, which asks for a tool or two, to 1 for a long one, which describes a job."""
        self.similarities = similarities
        self.lexical = np.array([word_scores(index.lexical, terms(text)) for text in texts])
        self.rows = np.array([self._matched(words, step) for step, words in enumerate(self.lexical)])

    def _matched(self, lexical: Scores, step: int) -> Scores:
        words = damped(lexical)
        if not self.similarities:
            return words
        meaning = self.z_scores(self.similarities.rows[step], words)
        by_word = self.z_scores(self.similarities.by_word, np.zeros_like(words))
        blend = _MEANING_SHARE * meaning + (1 - _MEANING_SHARE) * words + _WORD_MEANING_SHARE * by_word
        return np.asarray(blend, dtype=np.float32)

    def z_scores(self, cosines: Scores, by_words: Scores) -> Scores:
        """A tool that has no vector yet gets its score by words."""
        assert self.similarities
        scores, known = by_words.copy(), self.similarities.tool_vectors.known
        scores[known] = fuse((1.0, cosines[known]))
        return scores

    def add_use(self, past_use: PastUse) -> Scores:
        """Returns how the whole request's match would change if past requests were part of their tools' texts.

        It also raises the raw signals, which confidence is judged by.
        """
        words = self.lexical[0] + past_use.words.gains(self._index, self.words)
        gains = damped(words) - damped(self.lexical[0])
        self.lexical[0] = np.maximum(self.lexical[0], words)
        if self.similarities:
            gains *= _USED_WORDS_WEIGHT
        if self.similarities and past_use.tool_vectors:
            gains += _USED_MEANING_WEIGHT * self.similarities.add_use(self._index, past_use.tool_vectors)
        return gains


def word_scores(lexical: Bm25, words: list[str]) -> Scores:
    """A synonym counts for a part of what the word itself would, and only where the word counts for less."""
    scores = lexical.scores(words)
    present = set(words)
    for word in sorted(present & SYNONYMS.keys()):
        if others := [lexical.scores([other]) for other in SYNONYMS[word] if other not in present]:
            scores += np.maximum(_SYNONYM_SHARE * np.max(others, axis=0) - lexical.scores([word]), 0)
    return scores


def damped(lexical: Scores) -> Scores:
    """Z-scores. In a large catalog, one rare word in common makes an outlier that no other signals could outweigh."""
    deviations = fuse((1.0, lexical))
    ceiling = _OUTLIER * (1 + np.log(np.maximum(deviations / _OUTLIER, 1)))
    return np.asarray(np.minimum(deviations, ceiling), dtype=np.float32)
