"""Claude's own token counts, from Anthropic's `count_tokens`."""

import asyncio
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from cachetools import LRUCache

from contextengine.core.background import in_daemon_thread
from contextengine.core.errors import ConfigError, ModelError
from contextengine.core.payloads import Json, digest, well_formed

_REMEMBERED = 10_000
_AT_ONCE = 8
_TIMEOUT = 15.0


class AnthropicTokenizer:
    """Counts tokens with Anthropic's API. Each new text costs a request, so counts are cached.

    A text's count includes the framing of its message.
    As an engine's tokenizer it checks each assembled request as a whole, and blocks are counted locally.
    """

    name = "anthropic"

    def __init__(self, model: str, client: Any = None) -> None:
        """`client` is the package's own, sync or async. With none, one is made from the environment."""
        self.model = model
        self._client = client
        self._counts: LRUCache[str, int] = LRUCache(_REMEMBERED)
        self._lock = threading.Lock()

    def count(self, text: str) -> int:
        """Waits for the network. Inside an event loop, use `acount`."""
        if not text.strip():
            return 0
        if self._is_async:
            raise ConfigError("This tokenizer has an async client. Use `acount`, or give it anthropic.Anthropic().")
        return self._ask(_request(text))

    def count_many(self, texts: Iterable[str]) -> list[int]:
        texts = list(texts)
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            counts = dict(zip(distinct := list(set(texts)), pool.map(self.count, distinct), strict=True))
        return [counts[text] for text in texts]

    async def acount(self, text: str) -> int:
        return await self.acount_request(_request(text)) if text.strip() else 0

    async def acount_many(self, texts: Iterable[str]) -> list[int]:
        texts, slots = list(texts), asyncio.Semaphore(_AT_ONCE)

        async def counted(text: str) -> tuple[str, int]:
            async with slots:
                return text, await self.acount(text)

        counts = dict(await asyncio.gather(*map(counted, set(texts))))
        return [counts[text] for text in texts]

    async def acount_request(self, request: Json) -> int:
        """`request` has `messages`, and may have `system` and `tools`."""
        if (known := self._known(key := digest(request))) is not None:
            return known
        if not self._is_async:
            return await in_daemon_thread(lambda: self._ask(request))
        try:
            return self._remember(key, await self._send(request))
        except Exception as error:  # noqa: BLE001 - the package's error holds the request, and so the key
            raise _failure(error) from None

    @property
    def _is_async(self) -> bool:
        return hasattr(self._client, "__aenter__")

    def _ask(self, request: Json) -> int:
        if (known := self._known(key := digest(request))) is not None:
            return known
        try:
            return self._remember(key, self._send(request))
        except Exception as error:  # noqa: BLE001 - as above
            raise _failure(error) from None

    def _send(self, request: Json) -> Any:
        with self._lock:
            if self._client is None:
                from anthropic import Anthropic

                self._client = Anthropic()
        return self._client.with_options(max_retries=0).messages.count_tokens(
            model=self.model, timeout=_TIMEOUT, **request
        )

    def _known(self, key: str) -> int | None:
        with self._lock:
            return self._counts.get(key)

    def _remember(self, key: str, answer: Any) -> int:
        with self._lock:
            self._counts[key] = tokens = int(answer.input_tokens)
        return tokens


def _request(text: str) -> Json:
    return {"messages": [{"role": "user", "content": well_formed(text)}]}


def _failure(error: Exception) -> ModelError:
    cause = f"HTTP {status}" if (status := getattr(error, "status_code", None)) else type(error).__name__
    return ModelError(f"Anthropic did not count the tokens ({cause}). Check ANTHROPIC_API_KEY and the model's name.")
