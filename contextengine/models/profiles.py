"""What a model's name says about how to fill its window."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from contextengine.core.errors import ConfigError
from contextengine.models.prices import listed_window

Compression = Literal["tight", "balanced", "light"]

DEFAULT_VOCABULARY = "o200k_base"
_LARGEST_DEFAULT_BUDGET = 100_000
_ONLY_FOR_OUTPUT = 128_000
_CHAT_WINDOW = 128_000
# For a model whose window is not in the price table: what the current models of its family have at least.
_FAMILY_WINDOWS = {
    "claude": 200_000,
    "gemini": 1_000_000,
    "gpt": 128_000,
    "grok": 128_000,
    "deepseek": 64_000,
    **dict.fromkeys(("mistral", "mixtral", "codestral", "devstral", "qwen"), 32_000),
    **dict.fromkeys(("llama", "gemma", "local"), 8_000),
}


@dataclass(frozen=True, slots=True)
class ModelProfile:
    name: str
    tokenizer: str
    exact: bool
    """Whether the tokenizer is the model's own."""
    context_window: int
    default_max_tokens: int
    compression: Compression


def profile_of(model: str) -> ModelProfile:
    """Takes `gpt-4o`, `openai:gpt-4o` or `openai/gpt-4o`."""
    from tiktoken import encoding_name_for_model

    names = _names(model)
    if (window := context_window(model)) is None:
        raise ConfigError(
            f'The model "{model}" is not known. Use a name such as gpt-4o or claude-sonnet-4-5, '
            "or leave out the model and set max_tokens."
        )
    own = None
    for name in names:
        with suppress(KeyError):
            own = encoding_name_for_model(name).replace("harmony", "base")  # they differ in special tokens only
    compression: Compression = "tight" if window <= 32_768 else "balanced" if window <= 256_000 else "light"
    budget = min(window // 4, _LARGEST_DEFAULT_BUDGET)
    return ModelProfile(model, own or DEFAULT_VOCABULARY, own is not None, window, budget, compression)


def context_window(model: str) -> int | None:
    """In tokens: the price table's, or else the least that the model's family has."""
    family = (window for family, window in _FAMILY_WINDOWS.items() if family in model.lower())
    return next(filter(None, map(listed_window, _names(model))), None) or next(family, None)


def input_limit(model: str) -> int | None:
    """In tokens. From GPT-5 on, a part of the window is only for the output."""
    window = context_window(model)
    if window and re.search(r"gpt-[5-9]", model.lower()):
        return _CHAT_WINDOW if "chat" in model.lower() else max(window - _ONLY_FOR_OUTPUT, min(window, _CHAT_WINDOW))
    return window


def _names(model: str) -> list[str]:
    return re.split("[:/]", model.strip().lower())
