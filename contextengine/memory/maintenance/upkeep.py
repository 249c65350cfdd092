"""Memory's work off the request's path: vectors, notes of use, unfinished erasures and compaction."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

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
from contextengine.store.records.queries import Records, RecordStore

log = logging.getLogger(__name__)

_POLL_SECONDS = 5.0
"""How soon what another process left undone is noticed."""
_USES_SECONDS = 1.0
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
        self._used: dict[str, dict[str, str]] = {}
        """By workspace: the ids that were shown and are yet to be stamped, with their entities."""
        self._storing_uses = asyncio.Lock()

    def start(self, compact: Callable[[], Awaitable[object]]) -> None:
        async def tidy() -> None:
            async with self._database.job("compaction"):
                await self._erasure.drop_old_tombstones()
                await compact()

        self._loops.spawn(self._keep_embedding())
        self._loops.spawn(repeat(self.store_uses, _USES_SECONDS))
        self._loops.spawn(repeat(self._erasure.finish_pending, _POLL_SECONDS))
        self._loops.spawn(repeat(tidy, _TIDY_SECONDS, first=_FIRST_TIDY_SECONDS))

    async def close(self) -> None:
        await self.store_uses()
        await self._loops.close()

    def written(self) -> None:
        self._written.set()

    async def used(self, scope: Scope, shown: Sequence[Record]) -> None:
        """Keeps records hot. That is stored a moment later, with others; only a return from the cold is waited for."""
        for record in shown:
            self._used.setdefault(scope.workspace, {})[record.id] = record.entity
        if cold := [record for record in shown if record.cold]:
            await self.store_uses()
            with contextlib.suppress(StoreError):  # they are found again in the cold
                entities = (record.entity for record in cold)
                await self._store.write(scope, lambda records: records.move(cold, cold=False), *entities)
            self.written()

    async def store_uses(self) -> None:
        async with self._storing_uses:
            while self._used:
                workspace, entities = self._used.popitem()
                stamp = partial(Records.amend, ids=list(entities), used=time.time())
                try:
                    await self._store.write(Scope(workspace), stamp, *entities.values())
                except StoreError as error:
                    log.warning("%s", error)

    async def settle(self) -> None:
        await self.store_uses()
        if await self._embedder.wait():
            await self._embed_missing()

    async def _keep_embedding(self) -> None:
        async def embed_then_wait() -> None:
            await asyncio.sleep(0.05)  # the writer's search for like notes may bring the vector
            self._written.clear()
            await self._embed_missing()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._written.wait(), _POLL_SECONDS)

        if self._embedder.name:
            await repeat(embed_then_wait, 0.05)

    async def _embed_missing(self) -> None:
        model = self._embedder.name
        if self._embedder.problem or (self._model_checked and not await self._vectors.missing(1)):
            return
        async with self._embedding, self._database.job("record vectors"):
            if not self._model_checked and await self._vectors.has_other_models(model) and await self._embedder.wait():
                await self._vectors.drop_other_models(model)
            self._model_checked = True
            while (rows := await self._vectors.missing(EMBEDDING_BATCH)) and await self._embedder.wait():
                vectors = await self._embedder.embed_documents([_passage(row) for row in rows])
                await self._vectors.put(model, {row.seq: packed(v) for row, v in zip(rows, vectors, strict=True)})


def _passage(row: Unembedded) -> str:
    return ": ".join(part for part in (row.speaker, row.key and spaced(row.key), row.text) if part)
