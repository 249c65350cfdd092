"""Keeps the stored corpora fresh beside the searches, and builds them whole for `index`."""

import asyncio
import importlib
import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from contextengine.config.model import Config
from contextengine.core.background import Background
from contextengine.core.errors import StoreError
from contextengine.core.redaction import redact
from contextengine.models.embedder import Embedder
from contextengine.retrieval.documents.corpus import EMPTY, Corpus, UnreadableSource, configured, permitted
from contextengine.retrieval.documents.unread import unread_notes
from contextengine.store.database import Database
from contextengine.store.documents.passages import PassageWriter, drop_other_corpora

log = logging.getLogger(__name__)

_WAIT_SECONDS = 5.0
_RETRY_SECONDS = 60.0
_FETCH_SECONDS = 30.0


@dataclass
class Refresh:
    """One pass over a corpus's sources."""

    corpus: Corpus
    task: "asyncio.Task[None] | None" = None
    ended: float | None = None
    done: int = 0
    total: int = 0
    read: int = 0
    problem: str | None = None
    """Why the corpus as a whole could not be read."""
    failures: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    wait_until: float | None = None

    @property
    def due(self) -> bool:
        # Pages have their own ages, so looking again costs nothing unless one is old or has failed.
        ttl = min(self.corpus.ttl, _RETRY_SECONDS if self.corpus.entry.urls or self.problem else math.inf)
        return self.ended is not None and time.monotonic() - self.ended >= ttl


@dataclass(frozen=True)
class Report:
    name: str
    sources: int
    passages: int
    embedded: int
    read: int
    """How many sources were new or changed."""
    problem: str | None
    failures: dict[str, str]
    skipped: dict[str, str] = field(default_factory=dict)
    """The sources that are not read by design, and those that were read only in part."""


class CorpusUpkeep:
    """Indexes and embeds corpora in the background."""

    def __init__(self, config: Config, database: Database, embedder: Embedder) -> None:
        self._config = config
        self._database = database
        self._embedder = embedder
        self._background = Background()
        self._latest: dict[str, Refresh] = {}
        self._embedding: dict[str, asyncio.Task[None]] = {}
        self._owner = str(config.file or "")
        database.on_reopening.append(self._forget_finished)

    def follow_config(self) -> None:
        """Stops the work on corpora that were edited or removed, and starts on the files that are configured now."""
        current = {corpus.id: corpus for corpus in configured(self._config)}
        for id, refresh in list(self._latest.items()):
            if refresh.corpus != current.get(id):
                del self._latest[id]
                if refresh.task:
                    refresh.task.cancel()
        for id in self._embedding.keys() - current.keys():
            self._embedding[id].cancel()
        self._begin([corpus for corpus in permitted(self._config, self._config.settings.scope) if corpus.path])

    def _forget_finished(self) -> None:
        self._latest = {id: refresh for id, refresh in self._latest.items() if refresh.ended is None}

    def _begin(self, corpora: Sequence[Corpus], *, changed: bool = False) -> list[Refresh]:
        """Starts a refresh of those that are due, or known to have `changed`. Gives each one's latest."""
        for corpus in corpora:
            last = self._latest.get(corpus.id)
            if last is None or last.due or (last.ended and (changed or last.corpus != corpus)):
                refresh = self._latest[corpus.id] = Refresh(corpus)
                refresh.task = self._background.spawn(self._refresh_then_embed(refresh))
        return [self._latest[corpus.id] for corpus in corpora]

    def latest(self, corpus: Corpus) -> Refresh:
        return self._latest.get(corpus.id) or Refresh(corpus)

    async def freshen(self, corpora: Sequence[Corpus], *, changed: bool = False) -> None:
        """Starts what is due, and waits briefly. A slow refresh holds up only the first searches that meet it."""
        refreshes = self._begin(corpora, changed=changed)
        for refresh in refreshes:
            refresh.wait_until = refresh.wait_until or time.monotonic() + _WAIT_SECONDS
        for refresh in refreshes:
            if refresh.task and refresh.wait_until and refresh.ended is None:
                await asyncio.wait([refresh.task], timeout=max(refresh.wait_until - time.monotonic(), 0))

    async def build(self, corpus: Corpus, on_progress: Callable[[str, int, int], None], *, refetch: bool) -> Report:
        """For a user who is waiting, so at full priority."""
        refresh = self._latest[corpus.id] = Refresh(corpus)
        await self._refresh(refresh, partial(on_progress, f"Reading {corpus.name}"), refetch=refetch)
        from contextengine.retrieval.documents.indexer import embed_passages

        writer, model = PassageWriter(self._database, corpus.id), self._embedder.name
        if await writer.unembedded(model) and await self._embedder.wait():
            await embed_passages(
                writer, self._embedder, self._embedder.embed_queries, partial(on_progress, f"Embedding {corpus.name}")
            )
        sources, passages, embedded = await writer.count(model)
        problem = refresh.problem or (None if passages or refresh.failures else EMPTY)
        return Report(
            corpus.name, sources, passages, embedded, refresh.read, problem, refresh.failures, refresh.skipped
        )

    async def state(self, corpus: Corpus) -> list[str]:
        """What is stored of a corpus and what is missing, by the last reading of any process."""
        writer, refresh = PassageWriter(self._database, corpus.id), self._latest.get(corpus.id)
        sources, passages, _ = await writer.count(self._embedder.name)
        unread = unread_notes(corpus.name, *await writer.unread())
        line = f"Corpus `{corpus.name}`: {passages:,} passages from {sources:,} sources."
        if refresh and refresh.problem:
            line += f" It could not be read: {refresh.problem}."
        elif refresh and refresh.ended is None:
            line += " It is still being indexed."
        elif not (refresh or passages or unread):
            line += " `contextengine index` or the first search reads it."
        return [line, *unread]

    async def prepare_to_build(self) -> None:
        """Ends the background work, which would do the same a second time, and drops what is no longer configured."""
        await self._background.close()
        self._latest.clear()
        if self._owner:
            await drop_other_corpora(self._database, self._owner, [corpus.id for corpus in configured(self._config)])

    async def close(self) -> None:
        await self._background.close()

    async def _refresh_then_embed(self, refresh: Refresh) -> None:
        async with self._database.job(f"reading {refresh.corpus.id}"):
            await self._refresh(refresh, lambda done, total: None, refetch=False)
        if refresh.problem:
            log.warning("The corpus %s could not be read: %s", refresh.corpus.name, refresh.problem)
        running = self._embedding.get(refresh.corpus.id)
        if running is None or running.done():
            self._embedding[refresh.corpus.id] = self._background.spawn(self._embed(refresh.corpus))

    async def _refresh(self, refresh: Refresh, on_progress: Callable[[int, int], None], *, refetch: bool) -> None:
        def note(done: int, total: int) -> None:
            refresh.done, refresh.total = done, total
            on_progress(done, total)

        corpus, writer = refresh.corpus, PassageWriter(self._database, refresh.corpus.id)
        try:
            for module in ("indexer",) if corpus.path else ("indexer", "formats", "pages"):  # slow to load
                await asyncio.to_thread(importlib.import_module, f"{__package__}.{module}")
            from contextengine.retrieval.documents.indexer import index_files, index_pages

            known = await writer.open(self._owner)
            if corpus.path:
                refresh.read = await index_files(corpus, writer, known, note, retry=refetch)
            else:
                seconds = min(self._config.settings.call_timeout, _FETCH_SECONDS)
                refresh.read = await index_pages(corpus, writer, known, note, 0 if refetch else corpus.ttl, seconds)
            refresh.failures, refresh.skipped = await writer.unread()
        except (UnreadableSource, StoreError) as error:
            refresh.problem = redact(str(error))
        finally:
            refresh.ended = time.monotonic()

    async def _embed(self, corpus: Corpus) -> None:
        from contextengine.retrieval.documents.indexer import embed_passages

        writer, model = PassageWriter(self._database, corpus.id), self._embedder.name
        try:
            async with self._database.job(f"embedding {corpus.id}"):
                while model and await writer.unembedded(model) and await self._embedder.wait():
                    await embed_passages(
                        writer, self._embedder, self._embedder.embed_documents, lambda done, total: None
                    )
        except StoreError as error:
            log.warning("%s", error)
