"""Vectors for a collection of texts, each computed once and kept by its content's hash."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from contextengine.core.errors import StoreUnreachable
from contextengine.core.payloads import digest
from contextengine.models.embedder import Embedder, Vectors
from contextengine.store.catalog.vectors import VectorCache

_BATCH = 32

Progress = Callable[[int, int], None]
"""Takes how many are done, and of how many."""


async def stored_vectors(texts: Sequence[str], model: str, cache: VectorCache) -> dict[str, Vectors]:
    """Those of the texts' vectors that were computed before. It does not need the model."""
    keys = await asyncio.to_thread(lambda: {_key(model, text): text for text in texts})
    with suppress(StoreUnreachable):
        return {keys[key]: np.frombuffer(raw, dtype=np.float32) for key, raw in (await cache.get(list(keys))).items()}
    return {}


async def computed_vectors(
    texts: Sequence[str], embedder: Embedder, cache: VectorCache, on_progress: Progress
) -> dict[str, Vectors]:
    """Every batch is saved, so an interrupted run resumes where it stopped."""
    computed: dict[str, Vectors] = {}
    for start in range(0, len(texts), _BATCH):
        batch = texts[start : start + _BATCH]
        fresh = dict(zip(batch, await embedder.embed_documents(batch), strict=True))
        with suppress(StoreUnreachable):
            await cache.put({_key(embedder.name, text): vector.tobytes() for text, vector in fresh.items()})
        computed.update(fresh)
        on_progress(start + len(batch), len(texts))
    return computed


def cosines(probes: Vectors, vectors: Vectors) -> Vectors:
    """A row for each probe. A matrix product would wake BLAS's threads, which then spin for longer than it took."""
    return np.asarray(np.vecdot(vectors[:, np.newaxis], probes).T, dtype=np.float32)


def _key(model: str, text: str) -> str:
    return digest([model, text])
