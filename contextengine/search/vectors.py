"""Unit vectors: how they are compared, stored and computed in batches."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Vectors = NDArray[np.float32]
Progress = Callable[[int, int], None]
"""Takes how many are done, and of how many."""

EMBEDDING_BATCH = 32
_HALF = np.dtype("<f2")


def unit(vectors: Vectors) -> Vectors:
    """Each vector at length one. A zero vector stays zero."""
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9), dtype=np.float32)


def cosines(probes: Vectors, vectors: Vectors) -> Vectors:
    """Each probe's cosine with every vector: a row for each probe, or just the row if `probes` is one vector."""
    # A matrix product would wake BLAS's threads, which then spin for longer than it took.
    products = np.vecdot(vectors[:, np.newaxis], probes).T
    return np.asarray(products if probes.ndim > 1 else products[0], dtype=np.float32)


def packed(vector: Vectors) -> bytes:
    """The vector at half precision, as it is stored."""
    return vector.astype(_HALF).tobytes()


def unpacked(stored: Sequence[bytes]) -> Vectors:
    """A row for each packed vector. There must be at least one."""
    return np.frombuffer(b"".join(stored), dtype=_HALF).reshape(len(stored), -1).astype(np.float32)


def embedding_batches(missing: Sequence[T], on_progress: Progress) -> Iterator[Sequence[T]]:
    """What still needs a vector, a batch at a time. The caller saves each, so that an interrupted run resumes."""
    for start in range(0, len(missing), EMBEDDING_BATCH):
        on_progress(start, len(missing))
        yield missing[start : start + EMBEDDING_BATCH]
    if missing:
        on_progress(len(missing), len(missing))
