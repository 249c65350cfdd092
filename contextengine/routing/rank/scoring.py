"""Scores every indexed tool for a request. It does no I/O."""

from collections.abc import Sequence

import numpy as np

from contextengine.models.embedder import Reading
from contextengine.routing.index.tool_index import ToolIndex, ToolVectors
from contextengine.routing.rank.wording import SYNONYMS
from contextengine.routing.usage.past_use import LearnedVectors, PastUse
from contextengine.search.analyser import terms
from contextengine.search.bm25 import Bm25
from contextengine.search.fusion import Scores, fuse
from contextengine.search.vectors import cosines, unit

_DENSE_WEIGHT = 0.7
_WORD_WEIGHT = 0.2
_SYNONYM_WEIGHT = 0.5
_CONTEXT_WEIGHT = 0.25
_STEP_WEIGHT = 0.75
_STEP_LEVELLING = 0.25
_SERVER_WEIGHT = 0.15
_USE_WEIGHT = 1.4
_USED_WORDS_WEIGHT = 0.1  # beside a model, whose vectors learn most of the same
_OUTLIER = 4.0
_NO_SPREAD = 0.01


class Nearness:
    """The cosines of a request with every tool."""

    def __init__(self, tool_vectors: ToolVectors, readings: Sequence[Reading]) -> None:
        whole = readings[0]
        self.tool_vectors = tool_vectors
        self.request = whole.vector
        # One word can name a need that the rest of the sentence drowns, so each is compared with the tools too.
        self.words = unit(whole.word_vectors[[bool(terms(word)) for word in whole.words]])
        near = cosines(np.concatenate([[reading.vector for reading in readings], self.words]), tool_vectors.vectors)
        self.rows = near[: len(readings)]
        self.by_word: Scores = near[len(readings) :].max(axis=0, initial=-1)

    def add_use(self, index: ToolIndex, learned: LearnedVectors) -> Scores:
        positions, moved, drift = learned.applied(index, self.tool_vectors, self.request)
        near = cosines(np.concatenate([[self.request], self.words]), moved)
        whole, by_word = near[0], near[1:].max(axis=0, initial=-1)
        drifts = cosines(drift, self.tool_vectors.vectors)
        drifts[positions] = cosines(drift, moved)
        spread, word_spread = (
            max(row[self.tool_vectors.known].std(), _NO_SPREAD) for row in (self.rows[0], self.by_word)
        )
        gains = _DENSE_WEIGHT * drifts / spread
        gains[positions] += _DENSE_WEIGHT * (whole - self.rows[0][positions]) / spread
        gains[positions] += _WORD_WEIGHT * (by_word - self.by_word[positions]) / word_spread
        self.rows[:, positions] = np.maximum(self.rows[:, positions], whole)
        self.by_word[positions] = np.maximum(self.by_word[positions], by_word)
        return np.asarray(gains, dtype=np.float32)


class Signals:
    """Row 0 is for the whole request, and each further row for one of its steps."""

    def __init__(self, index: ToolIndex, texts: Sequence[str], nearness: Nearness | None) -> None:
        self._index = index
        self.words = terms(texts[0])
        self.nearness = nearness
        self.lexical = np.array([_word_scores(index.lexical, terms(text)) for text in texts])
        self.rows = np.array([_damped(row + _CONTEXT_WEIGHT * self.lexical[0]) for row in self.lexical])
        if nearness:
            known = nearness.tool_vectors.known
            word_scores = fuse((_WORD_WEIGHT, nearness.by_word[known]))
            for row, dense in zip(self.rows, nearness.rows, strict=True):
                row[known] = fuse((_DENSE_WEIGHT, dense[known])) + (1 - _DENSE_WEIGHT) * row[known] + word_scores

    def scores(self) -> Scores:
        """A tool gains from the step that suits it best, and from how well its server suits the request."""
        peaks = self.rows.max(axis=1, keepdims=True)
        levelled = self.rows - _STEP_LEVELLING * (peaks - peaks[0])
        own = (1 - _STEP_WEIGHT) * self.rows[0] + _STEP_WEIGHT * levelled.max(axis=0)
        servers = self._index.servers
        highest = np.full(len(self._index.server_numbers), -np.inf, dtype=np.float32)
        np.maximum.at(highest, servers, own)
        usual = np.bincount(servers, own) / np.bincount(servers)
        return np.asarray(own + _SERVER_WEIGHT * (highest + usual)[servers], dtype=np.float32)

    def add_use(self, past_use: PastUse) -> Scores:
        """Returns what to add to `scores`. From now on, a tool has its requests' words, and is as near as they are."""
        words = self.lexical[0] + past_use.words.gains(self._index, self.words)
        gains = _damped(words) - _damped(self.lexical[0])
        self.lexical[0] = np.maximum(self.lexical[0], words)
        if self.nearness:
            gains *= _USED_WORDS_WEIGHT
        if self.nearness and past_use.tool_vectors:
            gains += _USE_WEIGHT * self.nearness.add_use(self._index, past_use.tool_vectors)
        return gains


def _word_scores(lexical: Bm25, words: list[str]) -> Scores:
    """A synonym counts for a part of what the word itself would, and only where the word counts for less."""
    scores = lexical.scores(words)
    present = set(words)
    for word in sorted(present & SYNONYMS.keys()):
        if others := [lexical.scores([other]) for other in SYNONYMS[word] if other not in present]:
            scores += np.maximum(_SYNONYM_WEIGHT * np.max(others, axis=0) - lexical.scores([word]), 0)
    return scores


def _damped(word_scores: Scores) -> Scores:
    """Z-scores. In a large catalog, one rare word in common makes an outlier that no other signals could outweigh."""
    deviations = fuse((1.0, word_scores))
    ceiling = _OUTLIER * (1 + np.log(np.maximum(deviations / _OUTLIER, 1)))
    return np.asarray(np.minimum(deviations, ceiling), dtype=np.float32)
