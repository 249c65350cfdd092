"""The one interface to a language model, and the one place where the engine calls one."""

import asyncio
from dataclasses import dataclass
from typing import Protocol

from contextengine.config.settings import Settings
from contextengine.core.errors import ModelError
from contextengine.core.events import Events, ModelCalled
from contextengine.core.redaction import redact
from contextengine.core.scope import Scope
from contextengine.core.trace import span


@dataclass(frozen=True)
class Usage:
    """`input_tokens` includes those read from or written to the provider's cache."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


@dataclass(frozen=True)
class LLMResponse:
    text: str
    usage: Usage = Usage()


class LLMClient(Protocol):
    async def complete(
        self,
        *,
        model: str,
        system: str,
        user: str,
        max_tokens: int,
        stable_prefix: str | None = None,
        json_mode: bool = False,
    ) -> LLMResponse:
        """`stable_prefix` is the part of the prompt that repeats between calls, and so is worth caching."""


class LanguageModels:
    """Redacts the prompt, bounds the wait, and reports the cost of every call that the engine makes."""

    def __init__(self, settings: Settings, events: Events, client: LLMClient | None = None) -> None:
        self._settings = settings
        self._events = events
        self._client = client

    async def complete(
        self,
        purpose: str,
        scope: Scope,
        *,
        model: str,
        system: str,
        user: str,
        max_tokens: int,
        stable_prefix: str | None = None,
        json_mode: bool = False,
        timeout: float = 30.0,
    ) -> str:
        """Raises ModelError, whatever went wrong, so that the caller can go on without a model."""
        with span("model", purpose=purpose, model=model) as step:
            try:
                async with asyncio.timeout(timeout):
                    response = await (await self._client_for(model)).complete(
                        model=model,
                        system=system,
                        user=redact(user),
                        max_tokens=max_tokens,
                        stable_prefix=stable_prefix and redact(stable_prefix),
                        json_mode=json_mode,
                    )
            except ModelError:
                raise
            except Exception as error:  # the client may be the user's own
                raise ModelError(f"{model} gave no answer ({type(error).__name__})") from error
            step.attributes.update(vars(response.usage))
            self._events.publish(ModelCalled(scope, purpose, model, **vars(response.usage)))
            return response.text

    async def close(self) -> None:
        """Closes the clients that were made here; the user's own is theirs to close."""

    async def _client_for(self, model: str) -> LLMClient:
        if self._client is None:
            raise ModelError(f"There is no client for {model}.")
        return self._client
