"""The one interface to a language model, and reading what a model wrote."""

import json
import re
from dataclasses import dataclass
from typing import Protocol

from contextengine.core.errors import ModelError
from contextengine.core.payloads import Json

_OPENING = re.compile(r'\{\s*["}]')
_THINKING = re.compile(r"\A\s*<(think|thinking)>.*?(?:</\1>|\Z)", re.DOTALL)
_decoder = json.JSONDecoder(strict=False)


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


def json_object(answer: str) -> Json:
    """The first JSON object in an answer, whatever code fence, prose or `<think>` block stands around it.

    Raises ModelError if there is none or it is broken. An object inside a broken one is never taken for the answer.
    """
    answer = _THINKING.sub("", answer)
    opening = _OPENING.search(answer)
    if opening is None:
        raise ModelError("The model's answer holds no JSON object.")
    try:
        found: Json = _decoder.raw_decode(answer, opening.start())[0]
    except (ValueError, RecursionError):
        raise ModelError("The model's answer is broken JSON.") from None
    return found


def strings(answer: Json, key: str) -> list[str]:
    """The list of strings under a key, without blanks or repeats. Raises ModelError if it is anything else."""
    found = answer.get(key)
    if not isinstance(found, list) or not all(isinstance(item, str) for item in found):
        raise ModelError(f'The model\'s JSON has no list of strings under "{key}".')
    return list(dict.fromkeys(item.strip() for item in found if item.strip()))
