"""Memory's work off the request's path: vectors, notes of use, unfinished erasures and compaction."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Sequence

from contextengine.core.background import Background, repeat
from contextengine.core.errors import StoreError
from contextengine.core.records import Record
from contextengine.core.scope import Scope
from contextengine.models.embedder import Embedder
from contextengine.search.analyser import spaced
from contextengine.search.vectors import EMBEDDING_BATCH, packed
from contextengine.store.database import Database
from contextengine.store.erasure.eraser import Erasure
from contextengine.store.records.index import RecordVectors, Unembedded
from contextengine.store.records.queries import RecordStore

log = logging.getLogger(__name__)

_POLL_SECONDS = 5.0
"""How soon what another process left undone is noticed."""
_FIRST_TIDY_SECONDS = 60.0
_TIDY_SECONDS = 3600.0


class MemoryUpkeep:
    """Runs memory's background loops."""

    def __init__(self, database: Database, erasure: Erasure, embedder: Embedder) -> None:
        self._database = database
        self._store = RecordStore(database)
        self._vectors = RecordVectors(database)
        self._erasure = erasure
        self._embedder = embedder
        self._embedding = asyncio.Lock()
        self._model_checked = False
        self._written = asyncio.Event()
        self._loops = Background()
        self._use_notes = Background()

    def start(self, compact: Callable[[], Awaitable[object]]) -> None:
        async def tidy() -> None:
            async with self._database.job("compaction"):
                await self._erasure.drop_old_tombstones()
                await compact()

        self._loops.spawn(self._keep_embedding())
        self._loops.spawn(repeat(self._erasure.finish_pending, _POLL_SECONDS))
        self._loops.spawn(repeat(tidy, _TIDY_SECONDS, first=_FIRST_TIDY_SECONDS))

    async def close(self) -> None:
        await self._loops.close()
        await self._use_notes.drain()

    def written(self) -> None:
        self._written.set()

    async def used(self, scope: Scope, shown: Sequence[Record]) -> None:
        """Keeps records hot. Only bringing one back from the cold is waited for."""
        if shown:
            noting = self._use_notes.spawn(self._note_use(scope, shown))
            if any(record.cold for record in shown):
                await asyncio.shield(noting)

    async def settle(self) -> None:
        await self._use_notes.drain()
        if await self._embedder.wait():
            await self._embed_missing()

    async def _note_use(self, scope: Scope, shown: Sequence[Record]) -> None:
        try:
            async with self._store.writing(scope, *(record.entity for record in shown)) as records:
                await records.amend([record.id for record in shown], used=time.time())
                await records.move([record for record in shown if record.cold], cold=False)
        except StoreError as error:
            log.warning("%s", error)

    async def _keep_embedding(self) -> None:
        async def embed_then_wait() -> None:
            self._written.clear()
            await self._embed_missing()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._written.wait(), _POLL_SECONDS)

        if await self._embedder.wait():
            await repeat(embed_then_wait, 0.05)

    async def _embed_missing(self) -> None:
        model = self._embedder.name
        async with self._embedding, self._database.job("record vectors"):
            if not self._model_checked:
                await self._vectors.drop_other_models(model)
                self._model_checked = True
            while rows := await self._vectors.missing(EMBEDDING_BATCH):
                vectors = await self._embedder.embed_documents([_passage(row) for row in rows])
                await self._vectors.put(model, {row.seq: packed(v) for row, v in zip(rows, vectors, strict=True)})


def _passage(row: Unembedded) -> str:
    return ": ".join(part for part in (row.speaker, row.key and spaced(row.key), row.text) if part)
