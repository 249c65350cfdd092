"""Brings one corpus's stored passages and vectors up to date. Each batch is saved, so a later run resumes."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from contextengine.core.background import in_daemon_thread, in_stoppable_thread
from contextengine.core.redaction import redact
from contextengine.models.embedder import Embedder
from contextengine.retrieval.documents.corpus import FORMAT, BadContent, Corpus, Gone, UnreadableSource
from contextengine.retrieval.documents.files import Files
from contextengine.retrieval.documents.kinds import PDF, WORD, suffix_of
from contextengine.retrieval.documents.prose import pieces
from contextengine.search.vectors import Progress, Vectors, embedding_batches, packed, unit
from contextengine.store.database import batches
from contextengine.store.documents.passages import Passage, PassageWriter, SourceContent, SourceState

if TYPE_CHECKING:
    import httpx2

log = logging.getLogger(__name__)

Embed = Callable[[Sequence[str]], Awaitable[Vectors]]

_FILES_AT_ONCE = 50
_BATCH_SECONDS = 0.5
_PAGES_AT_ONCE = 4
_WINDOW_CHARACTERS = 600  # about as much English as the embedder reads


async def index_files(
    corpus: Corpus, writer: PassageWriter, known: Mapping[str, SourceState], on_progress: Progress, *, retry: bool
) -> int:
    """Returns how many sources were opened. One whose content is at fault is opened again only on `retry`."""
    files = await in_daemon_thread(partial(Files, corpus))
    listing = await in_daemon_thread(files.listing)
    await writer.remove(known.keys() - listing.keys())
    current = {source: state.stamp for source, state in known.items() if not (retry and state.problem)}
    changed = [source for source, listed in listing.items() if current.get(source) != listed.stamp]
    for some in batches([source for source in changed if not listing[source].is_opened]):
        states = {s: SourceState(listing[s].stamp, time.time(), listing[s].problem, listing[s].skipped) for s in some}
        await writer.put([SourceContent(source, state, ()) for source, state in states.items()])
    changed = sorted((source for source in changed if listing[source].is_opened), key=_is_slow)

    def read(sources: Sequence[str]) -> list[SourceContent]:
        readings, deadline = list[SourceContent](), time.monotonic() + _BATCH_SECONDS
        for source in sources:
            if readings and (time.monotonic() > deadline or _is_slow(source)):
                break
            stamp = listing[source].stamp
            try:
                readings.append(_read(source, stamp, source, files.read(source), listed=not files.is_folder))
            except Exception as error:  # noqa: BLE001 - whatever a parser makes of one file, the others are indexed
                readings.append(_failed(source, error, stamp))
        return readings

    done = 0
    while done < len(changed):
        on_progress(len(listing) - len(changed) + done, len(listing))
        readings = await in_stoppable_thread(partial(read, changed[done : done + _FILES_AT_ONCE]))
        await writer.put(readings)
        done += len(readings)
    return done


def _is_slow(source: str) -> bool:
    """Such a file is read last, and what was read before it is saved first, so that nothing waits for it."""
    return suffix_of(source) in (PDF, *WORD)


def _read(
    source: str, stamp: str, name: str, content: bytes, *, listed: bool, charset: str | None = None
) -> SourceContent:
    # The parsers are slow to load, and most windows find that another has read the files.
    from contextengine.retrieval.documents.formats import analysed

    omitted: list[str] = []
    passages = analysed(name, content, listed=listed, charset=charset, omit=omitted.append)
    why = "; ".join(omitted) or (None if passages else "it holds no text")
    return SourceContent(source, SourceState(stamp, time.time(), omitted=why), passages)


async def index_pages(
    corpus: Corpus,
    writer: PassageWriter,
    known: Mapping[str, SourceState],
    on_progress: Progress,
    ttl: float,
    seconds: float,
) -> int:
    """Fetches those that are new, did not arrive, or are older than `ttl`. Returns how many had changed."""
    from contextengine.retrieval.documents.pages import fetch, web_client

    urls = {redact(url): url for url in corpus.entry.urls}
    await writer.remove(known.keys() - urls.keys())
    current = {source: state for source, state in known.items() if (state.stamp or "").startswith(f"{FORMAT}:")}
    fresh = {source for source, state in current.items() if not state.is_older(ttl)}
    waiting = [source for source in reversed(urls) if source not in fresh]
    done, changed = len(urls) - len(waiting), 0

    async def read(client: "httpx2.AsyncClient", source: str) -> SourceContent:
        stamp = None
        try:
            page = await fetch(client, urls[source], corpus.entry.urls, seconds)
            stamp = f"{FORMAT}:{hashlib.sha256(page.content).hexdigest()}"
            if source in known and known[source].stamp == stamp and not known[source].problem:
                return SourceContent(source, known[source]._replace(checked=time.time()))
            cut = partial(_read, source, stamp, page.name, page.content, listed=True, charset=page.charset)
            return await in_stoppable_thread(cut)
        except Exception as error:  # noqa: BLE001 - as for a file
            return _failed(source, error, stamp)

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


async def embed_passages(writer: PassageWriter, embedder: Embedder, embed: Embed, on_progress: Progress) -> None:
    for batch in embedding_batches(await writer.unembedded(embedder.name), on_progress):
        if passages := await writer.to_embed(batch, embedder.name):
            vectors = await asyncio.gather(*(_vector(passage, embedder, embed) for passage in passages.values()))
            await writer.put_vectors(embedder.name, dict(zip(passages, vectors, strict=True)))


async def _vector(passage: Passage, embedder: Embedder, embed: Embed) -> bytes:
    """Of the whole passage, a window at a time. The earlier count for more, as a text states its subject first."""
    text = f"{passage.heading}: {passage.text}" if passage.heading else passage.text
    windows = await embed(await asyncio.to_thread(list, _windows(text, _WINDOW_CHARACTERS, embedder)) or [text])
    weights = np.reciprocal(np.arange(1, len(windows) + 1, dtype=np.float32))
    return packed(unit(weights @ windows))


def _windows(text: str, size: int, embedder: Embedder) -> Iterator[str]:
    """The model reads so many tokens, which are far fewer characters of code, figures or Chinese than of English."""
    for _, window in pieces(text, size):
        if 0 < (reach := embedder.reach(window)) < len(window):
            yield from _windows(window, reach, embedder)
        else:
            yield window


def _failed(source: str, error: Exception, stamp: str | None) -> SourceContent:
    if not isinstance(error, UnreadableSource):
        log.debug("%s could not be read", source, exc_info=error)
    problem = (
        redact(str(error)) if isinstance(error, UnreadableSource) else f"it cannot be parsed ({type(error).__name__})"
    )
    state = SourceState(stamp if isinstance(error, BadContent) else None, time.time(), problem)
    return SourceContent(source, state, () if isinstance(error, Gone) else None)
