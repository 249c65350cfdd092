"""Brings one corpus's stored passages and vectors up to date. Each batch is saved, so a later run resumes."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from contextengine.core.background import in_daemon_thread
from contextengine.core.redaction import redact
from contextengine.retrieval.documents.corpus import FORMAT, Corpus, UnreadableSource
from contextengine.retrieval.documents.files import Files
from contextengine.retrieval.documents.formats import analysed
from contextengine.retrieval.documents.pages import Gone, fetch, web_client
from contextengine.retrieval.documents.prose import pieces
from contextengine.search.vectors import Progress, Vectors, embedding_batches, packed, unit
from contextengine.store.documents.passages import Passage, PassageWriter, SourceContent, SourceState

if TYPE_CHECKING:
    import httpx2

log = logging.getLogger(__name__)

Embed = Callable[[Sequence[str]], Awaitable[Vectors]]

_FILES_AT_ONCE = 50
_BATCH_SECONDS = 0.5
_PAGES_AT_ONCE = 4
_WINDOW_CHARACTERS = 600  # about as much as the embedder reads


async def index_files(
    corpus: Corpus, writer: PassageWriter, known: Mapping[str, SourceState], on_progress: Progress
) -> int:
    """Returns how many sources were read."""
    files = await in_daemon_thread(partial(Files, corpus))
    stamps = await in_daemon_thread(files.stamps)
    await writer.remove(known.keys() - stamps.keys())
    changed = [source for source, stamp in stamps.items() if source not in known or known[source].stamp != stamp]

    def read(sources: Sequence[str]) -> list[SourceContent]:
        readings, deadline = [], time.monotonic() + _BATCH_SECONDS
        for source in sources:
            try:
                passages = analysed(source, files.read(source), listed=not files.is_folder)
                readings.append(SourceContent(source, SourceState(stamps[source], time.time()), passages))
            except Exception as error:  # noqa: BLE001 - whatever a parser makes of one file, the others are indexed
                readings.append(_failed(source, error))
            if time.monotonic() > deadline:
                break
        return readings

    done = 0
    while done < len(changed):
        on_progress(len(stamps) - len(changed) + done, len(stamps))
        readings = await in_daemon_thread(partial(read, changed[done : done + _FILES_AT_ONCE]))
        await writer.put(readings)
        done += len(readings)
    return done


async def index_pages(
    corpus: Corpus,
    writer: PassageWriter,
    known: Mapping[str, SourceState],
    on_progress: Progress,
    ttl: float,
    seconds: float,
) -> int:
    """Fetches those that are new, failed, or older than `ttl`. Returns how many had changed."""
    urls = {redact(url): url for url in corpus.entry.urls}
    await writer.remove(known.keys() - urls.keys())
    fresh = {source for source, state in known.items() if state.stamp and not state.is_older(ttl)}
    waiting = [source for source in reversed(urls) if source not in fresh]
    done, changed = len(urls) - len(waiting), 0

    async def read(client: "httpx2.AsyncClient", source: str) -> SourceContent:
        try:
            page = await fetch(client, urls[source], corpus.entry.urls, seconds)
            state = SourceState(f"{FORMAT}:{hashlib.sha256(page.content).hexdigest()}", time.time())
            if source in known and known[source].stamp == state.stamp:
                return SourceContent(source, state)
            cut = partial(analysed, page.name, page.content, listed=True, charset=page.charset)
            return SourceContent(source, state, await in_daemon_thread(cut))
        except Exception as error:  # noqa: BLE001 - as for a file
            return _failed(source, error)

    async def work(client: "httpx2.AsyncClient") -> None:
        nonlocal done, changed
        while waiting:
            await writer.put([reading := await read(client, waiting.pop())])
            done, changed = done + 1, changed + (reading.passages is not None)
            on_progress(done, len(urls))

    if waiting:
        on_progress(done, len(urls))
        async with await asyncio.to_thread(web_client) as client:
            await asyncio.gather(*(work(client) for _ in range(_PAGES_AT_ONCE)))
    return changed


async def embed_passages(writer: PassageWriter, model: str, embed: Embed, on_progress: Progress) -> None:
    for batch in embedding_batches(await writer.unembedded(model), on_progress):
        if passages := await writer.to_embed(batch, model):
            vectors = await asyncio.gather(*(_vector(passage, embed) for passage in passages.values()))
            await writer.put_vectors(model, dict(zip(passages, vectors, strict=True)))


async def _vector(passage: Passage, embed: Embed) -> bytes:
    """Of the whole passage, a window at a time. The earlier count for more, as a text states its subject first."""
    text = f"{passage.heading}: {passage.text}" if passage.heading else passage.text
    windows = await embed([window for _, window in pieces(text, _WINDOW_CHARACTERS)] or [text])
    weights = np.reciprocal(np.arange(1, len(windows) + 1, dtype=np.float32))
    return packed(unit(weights @ windows))


def _failed(source: str, error: Exception) -> SourceContent:
    if not isinstance(error, UnreadableSource):
        log.debug("%s could not be read", source, exc_info=error)
    problem = (
        redact(str(error)) if isinstance(error, UnreadableSource) else f"it cannot be parsed ({type(error).__name__})"
    )
    return SourceContent(source, SourceState(None, time.time(), problem), () if isinstance(error, Gone) else None)
