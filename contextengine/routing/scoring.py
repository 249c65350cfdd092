"""Scores every indexed tool for a request. It does no I/O."""

from collections.abc import Sequence

import numpy as np

from contextengine.models.embedder import Reading, unit
from contextengine.routing.index import Meanings, ToolIndex
from contextengine.routing.lessons import Lessons
from contextengine.routing.wording import SYNONYMS
from contextengine.search.analyser import terms
from contextengine.search.bm25 import Bm25
from contextengine.search.fusion import Scores, fuse
from contextengine.search.vectors import cosines

_DENSE_WEIGHT = 0.7
_WORD_WEIGHT = 0.2
_SYNONYM_WEIGHT = 0.5
_CONTEXT_WEIGHT = 0.25
_STEP_WEIGHT = 0.75
_STEP_LEVELLING = 0.25
_SERVER_WEIGHT = 0.15
_USE_WEIGHT = 1.5
_OUTLIER = 4.0


class Evidence:
    """Row 0 is for the whole request, and each further row for one of its steps."""

    def __init__(self, index: ToolIndex, texts: Sequence[str]) -> None:
        self._index = index
        self.lexical = np.array([_word_scores(index.lexical, terms(text)) for text in texts])
        self.rows = np.array([_damped(fuse((1.0, row + _CONTEXT_WEIGHT * self.lexical[0]))) for row in self.lexical])
        self.closeness: Scores | None = None
        """Each tool's best cosine with the request or a step."""

    def add_meaning(self, meanings: Meanings, readings: Sequence[Reading], lessons: Lessons) -> None:
        # One word can name a need that the rest of the sentence drowns, so each is compared with the tools too.
        whole, known = readings[0], meanings.known
        words = unit(whole.word_vectors[[bool(terms(word)) for word in whole.words]])
        probes = np.concatenate([[reading.vector for reading in readings], words])
        near = cosines(probes, meanings.vectors)
        self.closeness = near[: len(readings)].max(axis=0)
        by_word = near[len(readings) :].max(axis=0, initial=-1)
        word_scores = fuse((_WORD_WEIGHT, by_word[known]))
        for row, dense in zip(self.rows, near, strict=False):
            row[known] = fuse((_DENSE_WEIGHT, dense[known])) + (1 - _DENSE_WEIGHT) * row[known] + word_scores
        positions, moved = lessons.moved(self._index, meanings)
        now = cosines(probes, moved)
        for weight, before, after in (
            (_DENSE_WEIGHT, near[0], now[0]),
            (_WORD_WEIGHT, by_word, now[len(readings) :].max(axis=0, initial=-1)),
        ):
            if (spread := before[known].std()) > 0:
                self.rows[:, positions] += _USE_WEIGHT * weight * (after - before[positions]) / spread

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


def _word_scores(lexical: Bm25, words: list[str]) -> Scores:
    """A synonym counts for a part of what the word itself would, and only where the word counts for less."""
    scores = lexical.scores(words)
    present = set(words)
    for word in sorted(present & SYNONYMS.keys()):
        if others := [lexical.scores([other]) for other in SYNONYMS[word] if other not in present]:
            scores += np.maximum(_SYNONYM_WEIGHT * np.max(others, axis=0) - lexical.scores([word]), 0)
    return scores


def _damped(deviations: Scores) -> Scores:
    """In a large catalog, one rare word in common makes an outlier that no other evidence could outweigh."""
    ceiling = _OUTLIER * (1 + np.log(np.maximum(deviations / _OUTLIER, 1)))
    return np.asarray(np.minimum(deviations, ceiling), dtype=np.float32)
