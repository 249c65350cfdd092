"""The token counts of tool definitions, kept on disk, so that listing the tools does not load the vocabulary."""

import asyncio
import json
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from pathlib import Path
from typing import TypeVar

from contextengine.core.files import write_private
from contextengine.core.payloads import as_object, digest, encode
from contextengine.models.tokens import Tokenizers, vocabulary_on_disk

T = TypeVar("T")
Count = Callable[[str], int]

_PATIENCE_SECONDS = 2.0
_MOST_COUNTS = 20_000


class _Unknown(Exception):
    """A text has not been counted before."""


class KnownCounts:
    """By the hash of each text. The file is only a cache."""

    def __init__(
        self, tokenizers: Tokenizers, data_dir: Path, alone: Callable[[], AbstractAsyncContextManager[None]]
    ) -> None:
        """`alone` is a lock among the processes that share the folder."""
        self._alone = alone
        self._tokenizers = tokenizers
        self._file = data_dir / f"counts-{tokenizers.vocabulary}.json"
        self._counts: dict[str, int] | None = None
        self._counting = asyncio.Lock()

    async def run(self, work: Callable[[Count], T]) -> T:
        """Runs it in a thread, and again with the vocabulary if it counts a new text."""
        async with self._counting:
            if not self._tokenizers.loading.has_begun:
                with suppress(_Unknown):
                    return await asyncio.to_thread(work, self._known)
                async with AsyncExitStack() as held:
                    with suppress(TimeoutError):  # every window meets the same new text at once, and one counts it
                        async with asyncio.timeout(_PATIENCE_SECONDS):
                            await held.enter_async_context(self._alone())
                    self._counts = None
                    with suppress(_Unknown):
                        return await asyncio.to_thread(work, self._known)
                    return await self._with_the_vocabulary(work)
            return await self._with_the_vocabulary(work)

    async def _with_the_vocabulary(self, work: Callable[[Count], T]) -> T:
        tokenizer = await self._tokenizers.ready()
        if tokenizer.name != self._tokenizers.vocabulary:
            return await asyncio.to_thread(work, tokenizer.count)
        return await asyncio.to_thread(self._learning, work, tokenizer.count)

    def _known(self, text: str) -> int:
        if (tokens := self._read().get(_key(text))) is None:
            raise _Unknown
        return tokens

    def _learning(self, work: Callable[[Count], T], exact: Count) -> T:
        counts, before = self._read(), len(self._read())

        def count(text: str) -> int:
            if (key := _key(text)) not in counts:
                counts[key] = exact(text)
            return counts[key]

        outcome = work(count)
        if len(counts) > before:
            self._counts = dict([*counts.items()][-_MOST_COUNTS:])
            with suppress(OSError):
                write_private(self._file, encode(self._counts))
        return outcome

    def _read(self) -> dict[str, int]:
        if self._counts is None:
            self._counts = {}
            with suppress(OSError, ValueError):
                stored = json.loads(self._file.read_bytes()) if vocabulary_on_disk(self._tokenizers.vocabulary) else {}
                self._counts = {key: tokens for key, tokens in as_object(stored).items() if isinstance(tokens, int)}
        return self._counts


def _key(text: str) -> str:
    return digest(text)[:16]
