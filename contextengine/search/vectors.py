"""Vectors for a collection of texts, each computed once and kept by its content's hash."""

from collections.abc import Callable, Sequence

import numpy as np

from contextengine.core.payloads import digest
from contextengine.models.embedder import Embedder, Vectors
from contextengine.store.vectors import VectorCache

_BATCH = 32


async def cached_vectors(
    texts: Sequence[str],
    embedder: Embedder,
    cache: VectorCache,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Vectors:
    """One row for each text. Every batch is saved, so an interrupted run resumes where it stopped."""
    keys = [digest([embedder.name, text]) for text in texts]
    known = await cache.get(keys)
    missing = [(key, text) for key, text in dict(zip(keys, texts, strict=True)).items() if key not in known]
    for start in range(0, len(missing), _BATCH):
        batch = dict(missing[start : start + _BATCH])
        vectors = await embedder.embed_documents(list(batch.values()))
        fresh = {key: vector.tobytes() for key, vector in zip(batch, vectors, strict=True)}
        await cache.put(fresh)
        known.update(fresh)
        on_progress(start + len(batch), len(missing))
    packed = np.frombuffer(b"".join(known[key] for key in keys), dtype=np.float32)
    return packed.reshape(len(keys), -1 if keys else 0)
