"""The one interface to a language model."""

from dataclasses import dataclass
from typing import Protocol

from contextengine.core.errors import ModelError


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


class UnusableAnswer(ModelError):
    """The model refused or was cut off. Its tokens are paid for all the same."""

    def __init__(self, message: str, usage: Usage) -> None:
        super().__init__(message)
        self.usage = usage


class ModelTimeout(ModelError):
    """The model did not answer in time."""
