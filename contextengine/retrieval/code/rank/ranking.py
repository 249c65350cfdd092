"""Scores every file and chunk of an index for a task, as weighted sums of their features."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from contextengine.retrieval.code.index.repository import Index
from contextengine.retrieval.code.rank.features import Features, features_of, scaled
from contextengine.search.bm25 import Integers
from contextengine.search.fusion import Scores, best, weighted_sum

# benchmarks/code_weights.py fits these.
FILE_WEIGHTS = {"text": 4.2, "best_chunk": 3.7, "path": 1.3, "names": 2.1, "defines": 0.4, "named": 2.0, "imports": 1.7}
CHUNK_WEIGHTS = {"text": 4.7, "name": 2.3, "defines": 0.7, "frame": 3.4, "file": 5.5}
# These are chosen, since none of its tasks has a file's name in its first line, a git history, or no match at all.
UNFITTED_FILE_WEIGHTS = {"named_first": 9.0, "recent": 1.0, "central": 10.0}


@dataclass(frozen=True)
class CodeRanking:
    """The scores of a repository's files and chunks for one task."""

    files: Scores
    """1 for the best, and 0 for one that has nothing to do with the task."""
    chunks: Scores
    matching: Scores
    """How well each chunk matches by itself, whatever its file."""
    roles: Integers
    guessed: bool = False
    """Nothing matched, so the order is that of the files that are most imported and latest changed."""

    def order(self) -> list[int]:
        return best(self.files, int(np.count_nonzero(self.files)))


def rank(index: Index, task: str, recency: Mapping[str, float]) -> CodeRanking:
    features = features_of(index, task, recency)
    files = file_scores(features)
    chunks = weighted_sum(features.chunks | {"file": files[index.owners]}, CHUNK_WEIGHTS)
    matching = weighted_sum(features.chunks | {"file": np.zeros_like(chunks)}, CHUNK_WEIGHTS)
    return CodeRanking(files, scaled(chunks), scaled(matching), features.roles, features.guessed)


def file_scores(features: Features) -> Scores:
    return scaled(weighted_sum(features.files, FILE_WEIGHTS | UNFITTED_FILE_WEIGHTS))
